import pytest

from mfgfl import InputError
from mfgfl.verbs.sweep.axes import parse_axes


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1, 2.5,1e-3", [1, 2.5, 0.001]),
        ("[0,1],[1,0]", [[0, 1], [1, 0]]),
        ("[[-1,1]],[[-2,2]]", [[[-1, 1]], [[-2, 2]]]),
        ('{kind="linear",slope=[1,2]},{a="}"}', [{"kind": "linear", "slope": [1, 2]}, {"a": "}"}]),
        ("10,all,true", [10, "all", True]),
        ('"a,b",\'c,[\',"d\\",e"', ["a,b", "c,[", 'd",e']),
        ("O'Neil,D'Arcy,data/北京.csv", ["O'Neil", "D'Arcy", "data/北京.csv"]),
    ],
)
def test_values_split_only_at_their_own_commas(text, values):
    assert parse_axes([f"key={text}"]) == {"key": values}


@pytest.mark.parametrize("options", [["key"], ["key="], ["=1"], ["key=1,,2"], ["key=[1,2"], ["key=1", "key=2"]])
def test_a_malformed_option_is_refused(options):
    with pytest.raises(InputError, match="--over"):
        parse_axes(options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("smooth --over cost.efort=1,2", "Did you mean 'effort'"),
        ("smooth --over cost.effort=1 --over client.c.max=1,2", "no client 'c'"),
        ("clinics --over client.nobody.max=1,2", "no such client"),
        ("smooth --over cost.effort=1,1.0", "given twice"),
        ("smooth --over cost.effort=1 --verb trian", "Did you mean 'train'"),
        ("smooth --over cost.effort=1 --particles 10", "belong to the verb compare"),
        ("smooth --over cost.effort=1 --verb compare --particles 1", "at least 2"),
        ("smooth --over cost.effort=1 --workers 0", "at least 1"),
        ("smooth --over cost.effort=1 --plot figure.doc", "end its name in"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, tmp_path, arguments, message):
    outcome = cli("sweep", *arguments.split(), "-o", "sweep.h5", "--json")
    assert (outcome.status, outcome.out, list(tmp_path.iterdir())) == (2, "", [])
    assert message in outcome.err
