"""The conformance kit: cases for writers of the format, and valid and invalid datasets for its readers."""

from .cases import Case, load_cases
from .exporting import export
from .running import Result, junit_xml, run_writer, writer_tests

__all__ = ["Case", "Result", "export", "junit_xml", "load_cases", "run_writer", "writer_tests"]
