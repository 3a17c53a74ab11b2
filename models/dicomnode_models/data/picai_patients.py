"""One name for each man of PI-CAI. 327 of them are also in ProstateX, and must fall into the same fold in both."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from dicomnode.errors import NodeError

MAPPING_FILE = Path("additional_resources/ProstateX-mapping.json")

# The PI-CAI patient numbers of ProstateX-0000, -0001 and so on, ten a line, as picai_labels publishes them
# (Saha et al. 2024). They stand here for the exports of PI-CAI that come without that repository.
_PUBLISHED_NUMBERS = """
    11373 10795 11149 10310 10787 11231 ----- 10876 10327 10978
    11020 10037 11338 10325 10350 11256 10052 10476 10620 10206
    11342 10260 11150 10602 10237 11087 10730 10298 10063 11233
    10025 10804 10075 11175 10764 10880 11189 10473 10655 10160
    10707 10961 10180 10378 10919 11031 11444 ----- 10414 10657
    11033 10261 ----- ----- 10484 10021 11237 10999 11060 11307
    11019 11042 10854 11376 10980 10346 11347 ----- 10207 11323
    10256 11063 10820 10016 10930 10715 10839 10078 10118 11096
    10583 10530 10568 11327 11145 11395 10287 10077 10879 10081
    11368 10738 10048 11120 11165 10005 11383 11076 10348 11423
    10677 10190 10700 11181 10398 10040 10451 10407 10186 10937
    11213 10405 11449 11387 10032 10529 11052 10911 11448 10012
    10621 11198 10917 11080 11277 10107 10833 10726 11456 10355
    10159 11428 10796 11012 10060 10614 10962 11064 10028 11471
    10185 10533 10893 11330 10740 10869 11254 11106 ----- 10017
    ----- ----- 10154 10771 10123 ----- 11459 11212 10840 10198
    11362 10732 10994 10575 11269 10566 11141 10725 10450 10340
    10996 10455 11119 10240 10650 11405 10196 10662 11142 10383
    10940 11194 ----- 10558 10635 10946 10953 10268 10643 10817
    10895 10479 ----- 10019 10418 10322 10688 10641 10463 10570
    10211 10059 11375 11074 ----- ----- 11253 10868 10335 10434
    11300 10721 11139 11190 10503 11015 ----- ----- ----- 10971
    10076 10360 10483 11229 10046 10535 10395 10699 11163 -----
    11324 11436 10368 10805 10947 11318 11391 10576 10309 10258
    10539 10708 10543 10604 10361 10617 11090 10598 11294 11070
    11439 11069 10523 11099 10990 11219 10234 10343 11441 10262
    10964 10942 10485 10834 10216 10460 11186 10043 11247 10968
    11475 11132 11257 10023 10770 10366 10546 10757 11286 10791
    11206 10633 11289 10420 10659 10881 10848 10826 10872 10487
    11309 11167 10146 11325 10495 10944 10696 10625 10776 10941
    10871 11051 10113 11122 11287 11016 10228 11155 10887 10564
    10098 10339 10157 10906 10380 ----- 10069 10231 11374 11002
    10957 10300 10719 10989 10096 ----- 10975 11086 11413 10802
    10290 10241 10165 10985 10836 10851 10306 11408 10986 10846
    11462 10183 11225 10616 11128 10755
"""
PROSTATEX_NAMES: Mapping[str, str] = {
    number: f"ProstateX-{place:04d}" for place, number in enumerate(_PUBLISHED_NUMBERS.split()) if number.isdigit()
}


def read_prostatex_names(picai_labels: Path) -> Mapping[str, str]:
    """By PI-CAI patient number, with whatever the user's copy of the mapping adds or corrects."""
    path = picai_labels / MAPPING_FILE
    if not path.exists():
        return PROSTATEX_NAMES
    try:
        mapping = TypeAdapter(dict[str, str]).validate_json(path.read_bytes())
    except ValidationError as error:
        raise NodeError(f"{path} is damaged; it should map 'ProstateX-NNNN_<date>' to '<patient>_<study>'") from error
    listed = {case.partition("_")[0]: exam.partition("_")[0] for exam, case in mapping.items()}
    return {**PROSTATEX_NAMES, **listed}


def picai_patient(case: str, prostatex_names: Mapping[str, str] = PROSTATEX_NAMES) -> str:
    """The patient of a case that is named `<patient>_<study>`, or by the patient's number alone."""
    number = case.partition("_")[0]
    return prostatex_names.get(number, f"PICAI-{number}")
