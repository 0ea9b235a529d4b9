"""From users' files to the upright RGB pictures that a model is shown."""

from vlmchat.images.files import media_kind
from vlmchat.images.frames import read_frames
from vlmchat.images.pages import count_pages, read_pages
from vlmchat.images.picture import ImageSource, Picture, crop, load_image, read_picture, thumbnail

__all__ = [
    "ImageSource",
    "Picture",
    "count_pages",
    "crop",
    "load_image",
    "media_kind",
    "read_frames",
    "read_pages",
    "read_picture",
    "thumbnail",
]
