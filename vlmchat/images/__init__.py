"""From users' files to the upright RGB pictures that a model is shown."""

from vlmchat.images.files import media_kind
from vlmchat.images.frames import read_frames
from vlmchat.images.inputs import page_numbers, read_each, read_input, read_inputs
from vlmchat.images.pages import count_pages, read_pages
from vlmchat.images.picture import Picture, crop, thumbnail
from vlmchat.images.selection import Selection, parse_pages
from vlmchat.images.stills import ImageSource, load_image, read_picture, start_workers

__all__ = [
    "ImageSource",
    "Picture",
    "Selection",
    "count_pages",
    "crop",
    "load_image",
    "media_kind",
    "page_numbers",
    "parse_pages",
    "read_each",
    "read_frames",
    "read_input",
    "read_inputs",
    "read_pages",
    "read_picture",
    "start_workers",
    "thumbnail",
]
