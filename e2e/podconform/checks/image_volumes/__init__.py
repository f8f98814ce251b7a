"""Image volumes. A webhook with old types drops `image`, and the API server then makes the volume an `emptyDir`."""
