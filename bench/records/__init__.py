"""The record of a run, its file and its identity. Nothing here imports torch."""

from bench.records.files import RECORD_FILE, read_record, read_records, write_record
from bench.records.record import FORMAT, Decision, Matrix, Measurement, Record, Scoring

__all__ = [
    "FORMAT",
    "RECORD_FILE",
    "Decision",
    "Matrix",
    "Measurement",
    "Record",
    "Scoring",
    "read_record",
    "read_records",
    "write_record",
]
