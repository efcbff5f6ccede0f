"""Tables as people have them, the encoder behind `features`, and fingerprints of training rows."""

from .columns import Level, Name
from .features.base import Basis, Feature
from .features.design import CategoricalBlock, Design, NumericBlock
from .features.encoder import ENCODER, Encoder
from .features.fourier import RandomFourier
from .features.splines import Splines
from .fingerprints import FINGERPRINT, Fingerprint, fingerprint, rosters
from .hashing import digest
from .overlap import share_rows
from .records import Records
from .repeats import owners_of_rows, repeating_identifier, repeats
from .table import Table, as_table, is_table

__all__ = [
    "ENCODER",
    "FINGERPRINT",
    "Basis",
    "CategoricalBlock",
    "Design",
    "Encoder",
    "Feature",
    "Fingerprint",
    "Level",
    "Name",
    "NumericBlock",
    "RandomFourier",
    "Records",
    "Splines",
    "Table",
    "as_table",
    "digest",
    "fingerprint",
    "is_table",
    "owners_of_rows",
    "repeating_identifier",
    "repeats",
    "rosters",
    "share_rows",
]
