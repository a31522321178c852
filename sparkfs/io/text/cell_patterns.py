"""The cell types of text files, as regular expressions that mean the same in Java and in RE2."""

# Spaces of every width, directional marks, and the DOS end-of-file character.
WHITESPACE = " \t\r\n\u00a0\u2009\u202f\u3000\u200b\u200e\u200f\x1a"
GROUP_SEPARATORS = " '\u2019\u00a0\u2009\u202f"
MINUS_SIGNS = "\u2212\u2013"
UNIT_SYMBOLS = r"\p{Sc}%"  # any currency symbol, and percent
# A number's unit, or the colon of a time of day.
SYMBOL_PATTERN = f"[{UNIT_SYMBOLS}:]"

# What is ignored to detect near-duplicate lowercase levels: spaces, control characters, quotes, a trailing
# period, and accented letters, which Unicode can encode in two ways.
IGNORABLE_PATTERN = (
    "[\\p{Z}\\p{Cc}\\p{Cf}'\"\u2018\u2019\u201c\u201d]|[.]$|[a-z][\u0300-\u036f]+|[\u00e0-\u017e]"
)
# Printable ASCII, and the corresponding full-width forms of East Asian keyboards.
HALF_WIDTH_CHARACTERS = "".join(map(chr, range(0x21, 0x7F)))
FULL_WIDTH_CHARACTERS = "".join(map(chr, range(0xFF01, 0xFF5F)))

_MONTH = "(?:0?[1-9]|1[0-2])"
_DAY = "(?:0?[1-9]|[12][0-9]|3[01])"
_DAY_OVER_12 = "(?:1[3-9]|2[0-9]|3[01])"
_YEAR = "([0-9]{4}|[0-9]{2})"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = f"((?i:{'|'.join(MONTHS)})[A-Za-z]{{0,6}})[.]?"
_TIME = (
    "((?:[ T](?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:[.][0-9]{1,9})?)?"
    "(?: ?(?:[AaPp][Mm]|Z|UTC|[+-][0-9]{2}(?::?[0-9]{2})?))?)?)"
)
# Each captures the three parts of a date in the order written, then the time.
DATE_PATTERNS = {
    "ymd": f"([0-9]{{4}})[-/.]({_MONTH})[-/.]({_DAY}){_TIME}",
    "dmy": f"({_DAY_OVER_12})[-/]({_MONTH})[-/]{_YEAR}{_TIME}",
    "mdy": f"({_MONTH})[-/]({_DAY_OVER_12})[-/]{_YEAR}{_TIME}",
    "dmy_or_mdy": f"({_MONTH})[-/]({_MONTH})[-/]{_YEAR}{_TIME}",
    "dmy_dotted": f"({_DAY})[.]({_MONTH})[.]([0-9]{{4}}){_TIME}",
    "dmy_named": f"({_DAY})[- ]{_MONTH_NAME}[- ]{_YEAR}{_TIME}",
    "mdy_named": f"{_MONTH_NAME} ({_DAY}),? ([0-9]{{4}}){_TIME}",
}
_CLOCK = "(?:[01]?[0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:[.][0-9]{1,9})?"
DAYS_AND_TIME_PATTERN = f"(-?[0-9]{{1,7}}) days?,? [+]?({_CLOCK})"
# A word that may be a code, such as EU.
CODE_PATTERN = "[A-Z]{2,5}"
NON_CODE_WORDS = ("YES", "NO")


def _build_formatted_pattern(digits: str) -> str:
    """Extend the pattern `digits` with an optional unit, and a typographic or accounting sign."""
    unit = f"(?:[ \u00a0]?[{UNIT_SYMBOLS}][ \u00a0]?)?"
    unsigned = f"{unit}(?:{digits}){unit}"
    return f"[-+{MINUS_SIGNS}]?{unsigned}|{unit}[-{MINUS_SIGNS}]{unsigned}|{unsigned}-|[(]{unsigned}[)]"


def _build_grouped_pattern(separator: str, quantifier: str = "+") -> str:
    return f"[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}}){quantifier}"


_INTEGER = f"(?:[0-9]+|{_build_grouped_pattern(GROUP_SEPARATORS)})"
_DOT_GROUPED = _build_grouped_pattern(".")
_COMMA_GROUPED = _build_grouped_pattern(",")
_EXPONENT = "(?:[eE][-+]?[0-9]+)"
_INDIAN_GROUPING = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
_ANY_COMMA_GROUPED = f"(?:{_COMMA_GROUPED}|{_INDIAN_GROUPING})"

# Quantities that are matched only to be rejected, since their values are ambiguous.
_DIGITS = "[0-9\uff10-\uff19\u0660-\u0669\u06f0-\u06f9\u0966-\u096f]+"
_ANY_INTEGER = f"(?:{_DIGITS}|{_build_grouped_pattern(GROUP_SEPARATORS + ',')})"
_ANY_DECIMAL = f"(?:{_ANY_INTEGER}[.,\uff0e\u066b]{_DIGITS}|{_DOT_GROUPED}(?:,[0-9]+)?)(?:[eEdD][-+][0-9]+)?"
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|Rs[.]?|kr[.]?) ?"
_ATTACHED_UNIT = r"k[mg]?|[mc]?m|m?[gls]|lbs?|oz|ft|min|hrs?|h|bn|[KMGT]B|[KM]|[^ -~]{1,3}|°[CF]"
_UNIT = rf" (?:\p{{L}}[\p{{L}}$/²]{{0,5}}|[\p{{Ll}}/]{{7,12}})|{_ATTACHED_UNIT}"
_DECIMAL_SUFFIX = r"(?:[^0-9.\]-][^0-9]{0,11}|[.-])?"  # not the rest of 1.2.x, 1.2-beta or the range (1,2]
# An integer needs a known sign or unit, since 12A, 3rd and SKU 12 are labels. So is E11.9.
_MEASUREMENT = (
    rf"(?:[^\p{{L}}\p{{N}}\[{{#]{{0,3}}|(?:[A-Z]{{3}} |{_CURRENCY})-?){_ANY_DECIMAL}{_DECIMAL_SUFFIX}"
    rf"|(?:[<>≤≥~≈]=? ?)?-?(?:{_CURRENCY})?{_ANY_INTEGER}(?:{_UNIT})?"
)

# The first match gives a cell's type, so the most frequent come first. Any other cell is a "word".
CELL_PATTERNS = {
    "empty": "",
    "integer": "[-+]?(?:0|[1-9][0-9]{0,17})",
    "point_or_thousands": f"[-+]?{_build_grouped_pattern('.', '')}",
    "decimal": f"[-+]?(?:(?:[0-9]+[.][0-9]*|[.][0-9]+){_EXPONENT}?|[0-9]+{_EXPONENT})",
    "na": "NA",
    "null": r'[?]|(?i:n/a|#n/a|null|nan)|"NaN"|<NA>|\\N',
    "placeholder": "-{1,3}|[.\u2013\u2014]|(?i:na|n[.]a[.]|none|nat)|#[A-Z/0]+[!?]|0000-00-00",
    "infinity": '[-+]?(?i:inf|infinity)|"-?Infinity"',  # Spark quotes those of JSON
    "boolean": "(?i:true|false)",
    "total": "(?i:(?:(?:grand )?totals?|sum):?)",
    "zero_led": "0[0-9]+",
    "long_digits": "[0-9]{19,}",
    "formatted_integer": _build_formatted_pattern(_INTEGER),
    "formatted_point_or_thousands": _build_formatted_pattern(_build_grouped_pattern(".", "")),
    "comma_or_thousands": _build_formatted_pattern(_build_grouped_pattern(",", "")),
    "formatted_decimal": _build_formatted_pattern(
        f"{_INTEGER}?[.][0-9]+{_EXPONENT}?|{_ANY_COMMA_GROUPED}(?:[.][0-9]+)?"
    ),
    "comma_decimal": _build_formatted_pattern(f"{_INTEGER}?,[0-9]+{_EXPONENT}?|{_DOT_GROUPED}(?:,[0-9]+)?"),
    **DATE_PATTERNS,
    # As Python and as Spark write it.
    "duration": f"{DAYS_AND_TIME_PATTERN}|INTERVAL '-?[0-9]{{1,7}} {_CLOCK}' DAY TO SECOND",
    "clock": _CLOCK,  # among durations, one of less than a day
    "measurement": _MEASUREMENT,
    "nested": r"(?s:[\[{].*[\]}])",
}
MISSING_TYPES = {"empty", "declared", "na", "null", "placeholder"}
NUMBER_TYPES = {
    *("integer", "formatted_integer", "zero_led", "long_digits", "infinity"),
    *("decimal", "formatted_decimal", "comma_decimal"),
    *("point_or_thousands", "formatted_point_or_thousands", "comma_or_thousands"),
}
# The usual formats of the two most frequent types. Matching cells are counted without grouping by text.
FAST_PATH_PATTERNS = {
    "decimal": "-?(?:0[.][0-9]+|[0-9]+[.](?:[0-9]{4,}|[0-9]{1,2})|[0-9]{4,}[.][0-9]+)",
    "integer": CELL_PATTERNS["integer"],
}


def anchor_pattern(pattern: str) -> str:
    """Return `pattern`, anchored to match an entire cell."""
    return rf"^(?:{pattern})\z"
