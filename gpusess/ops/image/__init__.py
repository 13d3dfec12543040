"""Image and object detection ops. Images are `[batch, height, width, channels]`."""
