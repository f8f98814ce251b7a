"""Whatever a webhook's rules match besides a new pod: updates, deletes, subresources and other kinds of object."""
