"""All that a webhook's own rules match besides a new pod. A check is `unsupported` if they match none of its kind."""
