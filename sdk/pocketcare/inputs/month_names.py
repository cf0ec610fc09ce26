"""The month names and era abbreviations of each calendar, as normalized text."""

from __future__ import annotations

from .calendars import BIKRAM_SAMBAT, ETHIOPIAN, GREGORIAN

# One string of spellings per month. The Gregorian ones are English, French and Russian.
_SPELLINGS = {
    GREGORIAN: (
        "january jan janvier janv январь января янв",
        "february feb février fevrier févr fevr fév февраль февраля фев",
        "march mar mars март марта мар",
        "april apr avril avr апрель апреля апр",
        "may mai май мая",
        "june jun juin июнь июня июн",
        "july jul juillet juil июль июля июл",
        "august aug août aout август августа авг",
        "september sep sept septembre сентябрь сентября сен",
        "october oct octobre октябрь октября окт",
        "november nov novembre ноябрь ноября ноя",
        "december dec décembre decembre déc декабрь декабря дек",
    ),
    ETHIOPIAN: (
        "meskerem መስከረም",
        "tikimt tikemt tekemt ጥቅምት",
        "hidar hedar ኅዳር ህዳር ሕዳር",
        "tahsas tahesas ታኅሣሥ ታህሳስ ታኅሳስ ታሕሳስ",
        "tir ter ጥር",
        "yekatit የካቲት",
        "megabit መጋቢት",
        "miazia miyazya miyazia ሚያዝያ ሚያዚያ",
        "ginbot genbot ግንቦት",
        "sene ሰኔ",
        "hamle ሐምሌ ሀምሌ",
        "nehase nehasse ነሐሴ ነሀሴ",
        "pagume pagumen ጳጉሜ ጳጉሜን",
    ),
    BIKRAM_SAMBAT: (
        "baisakh baishakh वैशाख बैशाख",
        "jestha jeth जेठ जेष्ठ",
        "asar ashar ashadh असार आषाढ",
        "shrawan saun साउन श्रावण",
        "bhadra bhadau भदौ भाद्र",
        "asoj ashoj ashwin aswin असोज आश्विन",
        "kartik कात्तिक कार्तिक",
        "mangsir मंसिर मङ्सिर",
        "poush paush push पुस पुष पौष",
        "magh माघ",
        "falgun phalgun fagun फागुन फाल्गुन फाल्गुण",
        "chaitra chait चैत चैत्र",
    ),
}
MONTHS_BY_NAME = {
    name: (calendar, month)
    for calendar, months in _SPELLINGS.items()
    for month, spellings in enumerate(months, 1)
    for name in spellings.split()
}
# Without their punctuation. In Ethiopia, GC marks a Gregorian date.
CALENDARS_BY_ERA = {
    **dict.fromkeys(("ad", "ce", "gc"), GREGORIAN),
    **dict.fromkeys(("ec", "ዓም"), ETHIOPIAN),
    **dict.fromkeys(("bs", "विसं"), BIKRAM_SAMBAT),
}
