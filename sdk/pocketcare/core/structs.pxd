# Constants and plain data types of the core.

cdef enum:
    BLOCK_ROWS = 128
    # A dense layer is computed in tiles of `TILE_ROWS` rows by `PANEL_WIDTH` outputs.
    PANEL_WIDTH = 16
    TILE_ROWS = 4
    # The rows that pass through a network together, so that activations stay in the L1 cache.
    CHUNK_ROWS = 32
    MAX_OUTPUTS = 64
    MAX_TREE_DEPTH = 128
    # The trees that are traversed together, to overlap their memory accesses.
    GROUP_TREES = 8
    GROUP_LEAVES = GROUP_TREES * BLOCK_ROWS
    MISSING_BIN = 0
    SHAP_LANES = 8
    # Branch and bound rounds its remaining budget to one of this many levels.
    BUDGET_LEVELS = 16

# A borrowed float64 array. Strides are in items.
cdef struct Matrix:
    double* data
    Py_ssize_t row_count
    Py_ssize_t column_count
    Py_ssize_t row_stride
    Py_ssize_t column_stride

cdef enum Opcode:
    CONSTANT, COLUMN, MEMBERSHIP
    NEGATE, ABSOLUTE, LOG, EXP, LOGISTIC, IS_BLANK, NOT, TO_NUMBER
    ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MINIMUM, MAXIMUM, AND, OR
    LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, EQUAL
    SELECT

cdef struct Instruction:
    Opcode opcode
    Py_ssize_t column
    Py_ssize_t constant_count
    double* constants

# The numbers from `low` to `high`, and the one that stands for them.
cdef struct Interval:
    double low
    double high
    double point

cdef enum Link:
    IDENTITY_LINK, LOGISTIC_LINK, SOFTMAX_LINK, HAZARD_LINK

cdef enum Quantity:
    CALIBRATED_SCORES, OUTPUTS, RISK, RISK_OF_OUTPUTS, LOG_ODDS

cdef enum Level:
    LOW, UNSURE, HIGH, REFUSED, DANGER

cdef enum FindingKind:
    REQUIRED, HALF_LOCATION, TOO_MANY_BLANKS
    UNDEFINED_RISK, FAILED_CHECK, DANGER_SIGN, UNKNOWN_SIGN
    UNUSUAL_ORDER, RARE_VALUE, OUTLIER, BLANK_HIDES_RISK, FAILED_TESTS, GUARD, OPEN_BOUND

# A counter of findings, which also stores (kind, index) pairs unless `items` is NULL.
cdef struct Findings:
    int* items
    Py_ssize_t count

cdef struct Decision:
    double risk
    Level level
    bint is_refused
    int band
    Findings findings

cdef struct ScoringBuffers:
    double* x
    double* scores
    double* outputs
    void* scratch

# The out-of-distribution parameters of a column. Index 0 of a pair is the low tail.
cdef struct OodColumn:
    bint is_blank_learned
    Py_ssize_t category_count
    int* is_rare
    double seen[2]
    double plausible[2]
    double slopes[2]
    double curvatures[2]
    double default_effect

cdef struct DenseLayer:
    Py_ssize_t input_count
    Py_ssize_t output_count
    # `output_count` rounded up to whole panels.
    Py_ssize_t width
    float* weights
    float* bias

# A weighted row of a net's embedding table.
cdef struct Term:
    int offset
    float weight

# A split goes to `child + 1` if the code at index `test >> 8` exceeds the low byte of `test`, as a
# signed number, and else to `child`. A leaf is its own `child`, and no code exceeds its threshold.
cdef struct Node:
    int child
    int test

# An 8-bit view of a column's bins: a page of consecutive bins, or membership in a subset.
cdef struct Code:
    int column
    int first_bin
    int missing_code
    unsigned char* subset

# A uniform grid over a column's thresholds. `cell_starts` has the count of thresholds before each
# cell, and a binary search from `first_step` finds the rest.
cdef struct BinGrid:
    double origin
    double scale
    double last_cell
    int first_step
    int threshold_count
    int* cell_starts
    double* thresholds

cdef struct ScanStep:
    int code_index
    signed char threshold
    signed char first_leaf
    signed char left_leaf_count

# The state of an edge in TreeSHAP, with one lane per pair of a row and a quadrature point.
cdef struct ShapEdge:
    float follows[SHAP_LANES]
    float inverse_probability[SHAP_LANES]
    float slope[SHAP_LANES]
    float weight[SHAP_LANES]
    float total[SHAP_LANES]

# A split in TreeSHAP. `ancestor_depth` is that of the previous edge with the same input, or 0.
# A child is an index, or -1 for a leaf.
cdef struct ShapSplit:
    int code_offset
    int field
    int ancestor_depth
    int children[2]
    float threshold
    float covers[2]
    float values[2]

cdef struct ShapPass:
    float points[SHAP_LANES]
    float* codes
    float* gradients
    ShapEdge* edges

# The state of a field on the path to a node, in LIME.
cdef struct LimeField:
    unsigned long long path_rows
    unsigned long long matching_rows
    bint follows
    double match_probability
    double probability
    double slope

# A `Node` with the actionable feature that it tests, or -1, and that feature's first move that
# goes right, or -1 for a subset split. A leaf has its leaf index there instead.
cdef struct SweepNode:
    int child
    int test
    int feature
    int first_right_move

# An actionable column. Its first move is the no-op, and the others have ascending values.
cdef struct Feature:
    int column
    int first_move
    int stop_move
    bint can_prune_dominated
    double min_change
    double max_change
    double unit_cost
    double max_cost

cdef struct Move:
    double value
    int feature
    bint can_increase
    bint can_decrease

# A split with reachable leaves on both sides: [`start`, `middle`) on the row's own, then up to `stop`.
cdef struct ReachableSplit:
    int node
    int start
    int middle
    int stop

cdef struct ReachableTree:
    int first_leaf
    int leaf_count
    int first_split
    int stop_split
    int last_step

# A move in branch and bound. `shorter` is the index of the next shorter one, or -1 for the no-op.
# The words in which their masks differ are listed from `first_change` to `stop_change`.
cdef struct Branch:
    double cost
    int move
    int shorter
    int first_change
    int stop_change
