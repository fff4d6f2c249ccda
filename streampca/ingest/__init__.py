"""Adding images to a store, in parallel, in bounded memory, and so that a rerun continues."""

from streampca.ingest.job import Survey, ingest
from streampca.ingest.relabelling import relabel
from streampca.ingest.run import IngestOptions
from streampca.ingest.tally import Ingested

__all__ = ["IngestOptions", "Ingested", "Survey", "ingest", "relabel"]
