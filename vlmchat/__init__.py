"""Talk to a vision-language model about several images, behind an exact token meter."""
