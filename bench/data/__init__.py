"""Datasets: where they are, and how they become the images of a sequence's tasks."""

from bench.data.images import Images, TaskData
from bench.data.origins import default_data_dir, missing
from bench.data.tasks import prepare

__all__ = ["Images", "TaskData", "default_data_dir", "missing", "prepare"]
