"""Handing wheels on: a static package index, and a container image."""

from rocforge._publish.channels import Channel
from rocforge._publish.imaging import ImageContext, image
from rocforge._publish.indexing import Index, index

__all__ = ["Channel", "ImageContext", "Index", "image", "index"]
