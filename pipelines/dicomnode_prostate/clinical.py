"""The clinical values that a person can give for a prostate study."""

from dicomnode.clinical import FlagField, NumberField

PSA = NumberField("psa_ng_ml", "PSA", "ng/ml", maximum=100_000, example="6.2", equal_units=("ug/l", "µg/l"))
TREATED = FlagField("treated", "The gland is treated", changes_items=True)
