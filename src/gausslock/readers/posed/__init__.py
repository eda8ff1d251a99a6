"""Directories of images with camera poses, in the layouts that data sets use."""
