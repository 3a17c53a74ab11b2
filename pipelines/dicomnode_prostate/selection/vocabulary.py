"""The words by which referrals speak of treatment, in English with some German, Dutch, French and Spanish.

The patterns are for text in small letters and without accents.
"""


def _words(pattern: str) -> str:
    """Matches whole words only. The pattern may run over several lines."""
    joined = "".join(map(str.strip, pattern.splitlines()))
    return rf"(?<![a-z])(?:{joined})(?![a-z])"


PROSTATECTOMY = _words(
    """
    [a-z]*prostate[ck]tom[a-z]*|rarp|ralp|ralrp|rarpe|prostat(?:e|ic) (?:bed|fossa)|prostataloge|
    prostate (?:was |has been )?removed|removal of (?:the |his )?prostate|radical resection of (?:the )?prostate
    """
)
RADIOTHERAPY = _words(
    """
    [a-z]*radioth?erap[a-z]*|(?:chemo|post|pre)?radiation|radiatio|irradiat[a-z]*|brachy|bra(?:chy|qui)th?erap[a-z]*|
    [a-z]*bestrahl[a-z]*|bestra[a]?l[a-z]*|strahlentherapie|curietherapie|ebrt|sbrt|imrt|xrt|vmat|sabr|dxt|
    proton (?:beam|therapy)|cyberknife|seed impl[a-z]*|radioactive seeds
    """
)
ABLATION = _words(
    """
    [a-z]*ablat[a-z]*|hifu|[ck]ryo|[ck]ryo(?:therap|surg)[a-z]*|nanoknife|electropor[a-z]*|focal therap[a-z]*|
    high[ -]intensity focus+ed ultrasound
    """
)
# These mean other things too, such as "right" and "relative".
PROSTATECTOMY_INITIALS = _words("rp|rpe|rrp|lrp|rpx")
RADIOTHERAPY_INITIALS = _words("rt|rtx")
ABLATION_INITIALS = _words("ire|tulsa")

VAGUE_TERM = _words("ablation|ablated|cryo|radiation|irradiation")
"""Words that, alone, do not say what was treated or whether it was treatment at all."""

AFTER = _words(
    r"""
    post|s/p|sp|status post|after|following|since|despite|underwent|undergone|treated (?:with|by)|completed|received|
    finished|undergoing|currently on|managed (?:with|by)|response to|due to|failed|failure of|
    follow[ -]?up (?:of|for)|z\.? ?n\.?|st\.? ?p\.?|nach|na|apres|tras
    """
)
EARLIER = _words("prior|previous(?:ly)?|prev|past|history(?: of)?|hx(?: of)?|h/o|pmhx?|pshx?|had|earlier|former")
DENIED = _words(
    """
    no|not|non|never|nil|nor|neither|without|w/o|denies|denied|declin(?:ed|es|ing)|refus(?:ed|es|ing)|negative for|
    avoid(?:ing)?|instead of|rather than|[a-z]+n't|kein[a-z]*|ohne|geen|zonder|sans|pas de|sin
    """
)
TO_COME = _words(
    """
    pre|pre-?op(?:erative)?|before|prior to|ahead of|plan(?:s|ned|ning)?|candida(?:te|cy)|schedul[a-z]*|
    consider[a-z]*|contemplating|await(?:s|ing)|due to (?:have|undergo|start)|due(?! to)|upcoming|pending|will|would|
    may need|to (?:have|undergo|start)|want(?:s|ing)?|wish(?:es|ing)?|keen|interested|opt(?:s|ed|ing)|options?|
    offered|recommend[a-z]*|discuss[a-z]*|deciding|suitab[a-z]*|eligib[a-z]*|for|versus|vs|vor|voor|geplante?|gepland|
    avant
    """
)
DOUBTED = _words("possibl[ey]|probabl[ey]|maybe|perhaps|query|unknown|unclear|unsure|uncertain|whether|if|fraglich")
HAD = _words("undergone|received|treated (?:with|by)")
"""Words of AFTER that a denial takes back, as in "has not received"."""

TO_COME_AFTER = _words(
    """
    plan(?:ned|ning|ung)?|sim|simulation|candida(?:te|cy)|scheduled|booked|pending|upcoming|awaited|next|tomorrow|
    intended|considered|consideration|discussed|discussion|offered|recommended|proposed|advised|options?|work[ -]?up|
    consult[a-z]*|referral|eligib[a-z]*|suitab[a-z]*|versus|vs|geplant|gepland|prevue?
    """
)
DENIED_AFTER = _words(
    """
    denied|declined|refused|cancell?ed|postponed|deferred|naive|abgelehnt|
    (?:not|never) (?:yet )?(?:been )?(?:done|given|performed|started|received|had|wanted)|not yet
    """
)
ANSWERED_NO = r"\s*(?:history\s*)?[:=?(-]*\s*(?:no|none|never|nil|n|nein|nee|negative|(?<=\()-)\s*\)?\s*$"

RELATIVE = _words(
    """
    (?:grand|step)?(?:father|mother|dad)(?:'?s)?|brothers?|sisters?|uncles?|sons?|cousins?|nephew|twin|sibling|wife|
    husband|partner|friend|relatives?|family|fhx?|(?:gross)?vater|bruder|onkel|vader|broer|pere|frere|padre|hermano
    """
)
_LINKS = _words("in|of|for|by|bei|bij|his|the|both|a")
OF_A_RELATIVE = rf"(?:[\s(:\d]|{_LINKS})*{RELATIVE}(?! history)\W*(?:$|\d|{_words('at|aged?|in|and')})"
"""What follows a treatment that a relative had, as in "prostatectomy in his father at 60"."""
THE_PATIENT = _words("patient|pt|himself|self|personal|own|pmhx?|pshx?")

PROSTATE = _words("[a-z]*prosta[a-z]*|pca|cap|gland|gleason|isup")
NEAR_THE_GLAND = _words("rect(?:al|um)|[a-z]*rekt[a-z]*|colorectal|an(?:al|us)|bladder|urethra[a-z]*|sacr(?:al|um)|bph")
OTHER_ORGAN = _words(
    """
    cardiac|heart|atrial|a-?fib|af|paf|svt|vt|wpw|flutter|arrhythmia|catheter|pulmonary|ventricular|av node|
    herz[a-z]*|renal|kidneys?|rcc|adrenal|liver|hepatic|hcc|lungs?|chest|thora[a-z]*|mediastin[a-z]*|breast|thyroid|
    head|neck|brain|cranial|pituitary|meningioma|glio[a-z]*|laryn[a-z]*|throat|tongue|tonsil[a-z]*|oral|
    [a-z]*pharyn[a-z]*|o?esophag[a-z]*|barrett'?s?|gastric|stomach|pancrea[a-z]*|skin|melanoma|bcc|warts?|
    keratos[a-z]*|scalp|face|nose|eye|accessory pathway|endometrial|uterine|testi[a-z]*|seminoma|hodgkin'?s?|lymphoma|
    veins?|venous|varicose|endovenous|nerves?|facet|lumbar|knee|hip|shoulder|arm
    """
)
PAIN = _words("pain(?:ful|s)?|ache|aching|discomfort|colic|sciatica|douleurs?|dolor|tender[a-z]*")
SPREADS_TO = (
    r"\s*(?:of (?:the )?pain|(?:to|into|down|towards?)\s+(?:(?:the|his|both|left|right|lower|l|r)\s+)*"
    r"(?:groin|legs?|back|flanks?|thighs?|test[a-z]*|scrotum|penis|perineum|buttocks?|loin|abdomen)|exposure|"
    r"dose|safety|protection|worker|risk)"
)
SERVICE = _words("oncolog[a-z]*|department|dept|clinic|team|unit|physicist|physician|doctor|nurse")
HORMONES = _words("androgen|hormon[a-z]*")
LEAVES_GLAND = _words("simple|millin|trans-?urethral|trans-?vesical|suprapubic|partial|subtotal|laser")
OF_THE_PAST = r"(?:19|20)\d\d|\d/\d\d|'\d\d|" + _words(
    "ago|bed|last|recurr[a-z]*|relapse|rezidiv|follow[ -]?up|f/u|nadir|bcr|done|completed"
)

# Words that can stand between a cue and a treatment, and change nothing about it.
FILLER = _words(
    """
    a|an|the|any|his|of|to|with|on|in|is|was|are|be|been|being|has|have|having|undergo|ever|yet|known|for|also|
    patient|pt|he|psa|mri?|mpmri|radical|radikale?r?|robot(?:ic)?(?:ally)?|assisted|laparoscopic|open|retropubic|
    nerve[ -]sparing|total|focal|laser|external|beam|definitive|curative|primary|adjuvant|salvage|pelvic|pelvis|hdr|
    ldr|stereotactic|whole|hemi|left|right|therapy|treatments?|surgery|surgical|operations?|procedures?|
    biops(?:y|ies)|turp|holep|evidence|signs?|records?|documented|reported|need|lobe|apex|base|lesion|nodes|bed|
    changes|gy|adt|hormones?|hormonal|chemo(?:therapy)?|active|surveillance|cancer|ca|carcinoma|either|op
    """
)
CONJUNCTION = _words("or|nor|and|oder|noch|und|ou|ni") + "|[/&+]"
ADDITION = CONJUNCTION + "|" + _words("with|plus|then|now")
CHANGE_OF_SUBJECT = _words("but|however|although|though|except|whereas|aber|maar|mais")
