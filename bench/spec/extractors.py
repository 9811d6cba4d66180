"""The names of the feature extractors, for settings to be checked without loading torch."""

from typing import Literal

ExtractorName = Literal["inception-fid", "inception-tv", "dinov2", "dinov2-small", "resnet-64", "pixels"]
