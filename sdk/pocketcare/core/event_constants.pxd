# Compile-time constants of the event kernels. All days are counted from 1970-01-01.

cdef enum:
    DAY_SECONDS = 86400
    # A sort key has an event's time in its upper 33 bits, and its index in the lower 31.
    INDEX_BITS = 31
    INDEX_MASK = 0x7FFFFFFF
    # The size of the cache of UTC offsets, in days.
    OFFSET_SLOTS = 512

# A feature row is a table [TABLE_ROWS, metrics], followed by the lifetime features. Each of its
# first three blocks has one row per window.
cdef enum:
    WINDOW_COUNT = 5
    SUM_ROW = 0
    ACTIVE_DAYS_ROW = 5
    MAX_ROW = 10
    TODAY_ROW = 15
    DAYS_SINCE_ROW = 16
    TREND_ROW = 17
    TABLE_ROWS = 18

cdef enum:
    DAYS_SINCE_FIRST = 0
    EVENTS_TOTAL = 1
    ACTIVE_DAYS_TOTAL = 2
    EVENTS_PER_ACTIVE_DAY = 3
    ACTIVE_SHARE = 4
    LIFETIME_COUNT = 5
