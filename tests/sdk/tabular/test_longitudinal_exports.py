import random

import pytest

from pocketcare import InputError
from pocketcare.tabular import EventJoin, JoinRequest, ReadOptions, TableReader


def read_rows(tmp_path, lines, names, join=None, outcomes=("died",), **request):
    """Return the cells of the columns `names` in each joined row of the CSV `lines`."""
    path = tmp_path / "export.csv"
    path.write_text("\n".join(lines) + "\n")
    options = ReadOptions(join_request=JoinRequest(join, outcomes, **request))
    columns = TableReader(path, names, options=options).read_all_rows().columns
    return [",".join(cells) for cells in zip(*(columns[name] for name in names), strict=True)]


REDCAP = [
    "study_no,redcap_event_name,age,weight,died",
    "1,baseline_arm_1,30,60,",
    "1,visit_1_arm_1,,61,0",
    "1,visit_2_arm_1,,62,1",
    "2,baseline_arm_2,40,,",
    "2,visit_1_arm_2,,71,0",
    "3,baseline_arm_1,50,80,",
    "3,visit_1_arm_1,,,0",
    "3,visit_2_arm_1,,82,0",
]
NAMES = ["age", "weight", "died"]
VISITS = ["visit_1", "visit_2"]


@pytest.mark.parametrize(
    ("join", "expected"),
    [
        (EventJoin(["baseline"], (), ["visit_2"]), ["30,60,1", "40,,", "50,80,0"]),
        (EventJoin(["Baseline_arm_2"], (), ["Visit 1"]), ["40,,0"]),
        (EventJoin(["baseline", "visit_1"], (), ["visit_2"]), ["30,61,1", "40,71,", "50,,0"]),
        (EventJoin(["baseline"], (), VISITS, "last"), ["30,60,1", "40,,0", "50,80,0"]),
        (
            EventJoin(["baseline", *VISITS], VISITS, VISITS),
            ["30,61,0", "30,62,1", "40,71,0", "50,,0", "50,82,0"],
        ),
    ],
)
def test_redcap_export_is_joined_as_declared(tmp_path, join, expected):
    assert read_rows(tmp_path, REDCAP, NAMES, join, is_training=True) == expected


@pytest.mark.parametrize(
    ("names", "join", "cause"),
    [
        (NAMES, None, r'\[join\]\npredictor_events = \["baseline"\]\noutcome_events = \["visit_2'),
        (["weight", "died"], None, "different event rows"),
        (NAMES, EventJoin(["baseline"]), r'outcome_events = \["visit_2"\]'),
        (NAMES, EventJoin(["basline"], (), VISITS), "did you mean 'baseline'"),
        (NAMES, EventJoin(["visit_1"], (), VISITS), "age is recorded only at baseline"),
        (NAMES, EventJoin(["baseline"], (), VISITS), "line 2 .* several values"),
    ],
)
def test_ambiguous_redcap_join_is_rejected(tmp_path, names, join, cause):
    with pytest.raises(InputError, match=cause):
        read_rows(tmp_path, REDCAP, names, join, is_training=True)


def test_predictor_recorded_after_the_outcome_is_not_joined_by_default(tmp_path):
    lines = ["record_id,redcap_event_name,age,died", "1,birth_arm_1,,1", "1,autopsy_arm_1,3,"]
    with pytest.raises(InputError, match="different event rows"):
        read_rows(tmp_path, lines, ["age", "died"])


def test_one_follow_up_time_for_several_assessments_is_rejected(tmp_path):
    join = EventJoin(["baseline", "visit_1"], ["baseline", "visit_1"], ["visit_2"])
    with pytest.raises(InputError, match="follow-up time"):
        read_rows(tmp_path, REDCAP, NAMES, join, time_column="died")


def test_rows_with_every_used_column_are_not_joined(tmp_path):
    lines = ["record_id,redcap_event_name,weight,died", "1,a_arm_1,60,0", "1,b_arm_1,,1"]
    lines += ["2,a_arm_1,70,0", "2,b_arm_1,71,0"]
    assert read_rows(tmp_path, lines, ["weight", "died"]) == ["60,0", ",1", "70,0", "71,0"]


def test_label_export_with_checkboxes_is_joined(tmp_path):
    lines = [
        "Study number,Event Name,Age,Signs (choice=Fever),Complete?,Died,Complete?",
        "1,Baseline (Arm 1: Drug),30,Checked,Complete,,",
        "1,Day 28 (Arm 1: Drug),,,,Yes,Complete",
        "2,Baseline (Arm 2: Placebo),40,Unchecked,Incomplete,,",
        "3,Baseline (Arm 2: Placebo),,Unchecked,Incomplete,,",
        "4,Baseline (Arm 2: Placebo),,Unchecked,Complete,,",
    ]
    rows = read_rows(tmp_path, lines, ["Age", "signs/fever", "Died"])
    assert rows == ["30,1,Yes", "40,0,", ",,", ",0,"]


def test_unanswered_question_of_one_record_is_not_carried_forward(tmp_path):
    lines = [
        "record_id,redcap_event_name,age,person_complete,weight,visit_complete",
        "1,baseline_arm_1,30,2,60,2",
        "1,visit_arm_1,,,,0",
    ]
    assert read_rows(tmp_path, lines, ["age", "weight"], EventJoin(["baseline", "visit"])) == [
        "30,"
    ]


REPEATS = [
    "record_id,redcap_repeat_instrument,redcap_repeat_instance,age,signs___1,pulse,died",
    "1,,,30,1,,1",
    "1,vitals,10,,,99,",
    "1,vitals,2,,,80,",
    "2,,,40,0,,0",
]


@pytest.mark.parametrize(
    ("join", "expected"),
    [
        (EventJoin(["main", "vitals"]), ["30,1,99,1", "30,1,80,1"]),
        (EventJoin(["vitals", "main"], instance="first"), ["30,1,80,1", "40,0,,0"]),
        (EventJoin(["vitals", "main"], instance="last"), ["30,1,99,1", "40,0,,0"]),
    ],
)
def test_repeating_instrument_is_joined_as_declared(tmp_path, join, expected):
    names = ["age", "signs/1", "pulse", "died"]
    assert read_rows(tmp_path, REPEATS, names, join) == expected
    assert read_rows(tmp_path, REPEATS + REPEATS, names, join) == expected


def test_conflicting_duplicate_of_a_redcap_row_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"line 2 .*'age'.* twice"):
        read_rows(tmp_path, [*REPEATS, "1,,,31,1,,1"], ["age", "died"], EventJoin(["main"]))


@pytest.mark.parametrize("seed", range(30))
def test_join_of_shuffled_rows_matches_brute_force(tmp_path, seed):
    rng = random.Random(seed)
    events = ["zeta", "beta", "omega", "alpha"]
    columns = {name: rng.sample(range(4), rng.randint(1, 3)) for name in "abc"}
    values = {
        (record, event): {
            name: f"{name}{record}-{event}" if event in columns[name] and not is_blank else ""
            for name in columns
            for is_blank in [record and rng.random() < 0.3]
        }
        for record in range(12)
        for event in range(4)
        if not record or rng.random() < 0.7
    }
    assessments = sorted(rng.sample(range(4), 2))
    expected = []
    for record, event in values:
        if event in assessments:
            cells = []
            for name in columns:
                sources = [event] if event in columns[name] else reversed(range(event))
                candidates = (values.get((record, source), {}).get(name) for source in sources)
                cells.append(next(filter(None, candidates), ""))
            expected.append(",".join([str(record), *cells]))
    lines = [
        ",".join([str(record), f"{events[event]}_arm_1", *cells.values()])
        for (record, event), cells in values.items()
    ]
    rng.shuffle(lines)
    join = EventJoin(events, [events[event] for event in assessments])
    lines.insert(0, "record_id,redcap_event_name,a,b,c")
    assert sorted(read_rows(tmp_path, lines, ["record_id", *columns], join)) == sorted(expected)


DHIS2_HEADER = "event,status,programStage,enrollment,occurredAt,deleted,updatedAt,dataElement,value"


def test_dhis2_export_has_one_row_per_current_event(tmp_path):
    lines = [
        "Events of March",
        DHIS2_HEADER,
        "e1,ACTIVE,s,,2024-03-01,false,2024-03-02T08:00:00Z,age,30",
        "e2,ACTIVE,s,,2024-03-02,false,2024-03-02T08:00:00Z,age,40",
        "e1,ACTIVE,s,,2024-03-01,false,2024-03-02T08:00:00Z,died,true",
        "e2,ACTIVE,s,,2024-03-02,false,2024-03-02T08:00:00Z,died,true",
        "e3,ACTIVE,s,,2024-03-03,false,2024-03-03T08:00:00Z,age,50",
        "e4,SCHEDULE,s,,,false,2024-03-03T08:00:00Z,,",
        DHIS2_HEADER,
        "e1,ACTIVE,s,,2024-03-01,false,2024-03-02T08:00:00Z,age,30.0",
        "e2,COMPLETED,s,,2024-03-02,false,2024-03-09T08:00:00Z,age,41",
        "e2,ACTIVE,s,,2024-03-02,false,2024-03-01T08:00:00Z,age,4",
        "e3,ACTIVE,s,,2024-03-03,TRUE,2024-03-09T08:00:00Z,age,50",
    ]
    rows = read_rows(tmp_path, lines, ["eventDate", "age", "died"])
    assert rows == ["2024-03-01,30,true", "2024-03-02,41,"]


def test_conflicting_dhis2_values_are_rejected_only_in_a_used_column(tmp_path):
    lines = ["event,eventDate,dataElement,value", *(f"e,2024-03-01,age,{age}" for age in (3, 4))]
    lines.append("e,2024-03-01,died,true")
    assert read_rows(tmp_path, lines, ["occurredAt", "died"]) == ["2024-03-01,true"]
    with pytest.raises(InputError, match=r"line 2 .*'age'.* two values"):
        read_rows(tmp_path, lines, ["age"])


def test_dhis2_stages_are_joined_in_date_order(tmp_path):
    lines = [
        DHIS2_HEADER,
        "e1,ACTIVE,birth,n1,2024-06-01,,,died,true",
        "e2,ACTIVE,lab,n1,2024-04-01,,,hb,9",
        "e3,ACTIVE,lab,n1,2024-02-01,,,hb,11",
        "e4,ACTIVE,visit,n1,2024-01-01,,,pulse,70",
        "e5,ACTIVE,visit,n1,2024-03-01,,,pulse,80",
        "e6,ACTIVE,visit,n1,2024-07-01,,,pulse,90",
    ]
    names = ["pulse", "hb", "died"]
    join = EventJoin(["lab", "visit"], instance="last")
    assert read_rows(tmp_path, lines, names, join) == ["70,,true", "80,11,true", "90,9,"]
    with pytest.raises(InputError, match=r'DHIS2(?s:.*)predictor_events = \["visit"\]'):
        read_rows(tmp_path, lines, names, is_training=True)


def test_dhis2_dates_saved_by_a_spreadsheet_are_ordered_or_rejected(tmp_path):
    lines = [DHIS2_HEADER, "e1,,lab,n1,02/03/2024,,,hb,9", "e2,,visit,n1,03/02/2024,,,pulse,70"]
    join = EventJoin(["lab", "visit"])
    with pytest.raises(InputError, match="cannot be ordered"):
        read_rows(tmp_path, lines, ["pulse", "hb"], join)
    lines.append("e3,,visit,n1,13/03/2024,,,pulse,80")
    assert read_rows(tmp_path, lines, ["pulse", "hb"], join) == ["70,", "80,9"]


def test_row_of_another_long_table_is_not_taken_for_its_header(tmp_path):
    path = tmp_path / "long.csv"
    rows = [f"p{index},{name},{index}\n" for index in range(9) for name in ("age", "died")]
    path.write_text("".join(["person,variable,result\n", *rows]))
    assert TableReader(path, ["died"]).column_names == ["person", "variable", "result"]
