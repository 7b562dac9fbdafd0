import decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.data.raw.own_tables import NameFinder
from hpcrec.data.raw.pieces import cut_into_pieces, read_piece
from hpcrec.data.raw.text.layout import find_layout
from hpcrec.errors import InputError
from tests.data.raw.reading import parse

COLUMNS = {"label": "y", "dense": ("price",), "categorical": ("user",), "multi_hot": ("tags",)}
ROWS = [[1, -1.5, "Ab", ["7", "8"]], [0, None, "12", []], [1, 2000.0, None, ["9"]]]
CLEAN = "y,price,user,tags\n1,-1.5,Ab,7|8\n0,,12,\n1,2000,,9\n"


def parse_text(tmp_path, content, **changed):
    (tmp_path / "t.csv").write_text(content)
    return parse(tmp_path / "t.csv", "table", **COLUMNS | changed)


def parse_parquet(tmp_path, **changed):
    columns = dict(zip(("y", "price", "user", "tags"), zip(*ROWS, strict=True), strict=True))
    pq.write_table(pa.table(columns | changed), tmp_path / "t.parquet")
    return parse(tmp_path / "t.parquet", "table", **COLUMNS)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "Sales, May\n\n" + CLEAN.replace("y,price", " Y ,PRICE") + ",,,\n",
        'x,tags,user,price,y\n"a, ""b""","7,8",Ab,-15e-1,True\n,[],12.0,NA,false\n,9,\\N,2e3,1.0',
        "y\tprice\tuser\ttags\n1\t-1.5\tAb\t['7', '8']\n0\t\t12\t[]\n1\t+2000.\t\t['9']\n",
        "y;price;user;tags\n1;-1.5;Ab;[7 8]\n0;;12;NULL\n1;2000;;[9, null]\n",
        CLEAN.replace("7|8", "7 8"),
        CLEAN.replace("price", "price\xa0"),
    ],
)
def test_every_spelling_gives_the_same_rows(tmp_path, content):
    assert parse_text(tmp_path, content) == ROWS


@pytest.mark.parametrize(
    ("cell", "separator", "values"),
    [
        ("Science Fiction|Drama", None, ["Science Fiction", "Drama"]),
        ("Science Fiction", "|", ["Science Fiction"]),
        ("a b", " ", ["a", "b"]),
        ("[Science Fiction, Drama]", None, ["Science Fiction", "Drama"]),
        ("['a, b', 'c']", None, ["a, b", "c"]),
        ("['a b' 'c']", None, ["a b", "c"]),
        ('["it\'s", "c"]', None, ["it's", "c"]),
        ("[it's, c's]", None, ["it's", "c's"]),
        ("['a|b;', 'c]']", None, ["a|b;", "c]"]),
        ("Up (2009)|Her (2013)", None, ["Up (2009)", "Her (2013)"]),
        ("(a)|(b)", None, ["(a)", "(b)"]),
        ("{a,b}", ",", ["a", "b"]),
        ("(1,)", None, ["1"]),
        ("set()", None, []),
        *(
            (cell, None, ["1", "2"])
            for cell in (
                "{1,2}",
                "(1, 2)",
                "{'1', '2'}",
                "[1|2]",
                "[1; 2]",
                "[1. 2.]",
                "[ 1. nan  2.]",
                "[1.0, 2.0]",
                "[np.int64(1), np.int64(2)]",
                "[np.str_('1'), np.str_('2')]",
                "array([1, 2], dtype=int32)",
            )
        ),
    ],
)
def test_lists_in_text(tmp_path, cell, separator, values):
    content = f"y\tprice\tuser\ttags\n1\t1\tu\t{cell}\n"
    assert parse_text(tmp_path, content, list_separator=separator)[0][3] == values


def test_flags_for_other_spellings(tmp_path):
    content = "y;price;user;tags\n1;-1,5;NA;a|b|c\n0;?;?;\n"
    flags = {"decimal_comma": True, "missing_values": ("?",), "max_bag_size": 2}
    assert parse_text(tmp_path, content, **flags) == [
        [1, -1.5, "NA", ["a", "b"]],
        [0, None, None, []],
    ]
    assert parse_text(tmp_path, CLEAN, categorical=("U*",)) == ROWS
    assert parse_text(tmp_path, CLEAN, ignore_case=True)[0][2] == "ab"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-1.5", '"-1,5"', "line 2: price is '-1,5'. Give --decimal-comma"),
        ("2000", "$20", r"line 4: price is '\$20', not a finite number"),
        ("2000", "1e39", "line 4: price .* not a finite number"),
        ("0,,12", "2,,12", "line 3: the label is '2', not 0 or 1"),
        ("7|8", "a b", "line 2: tags is 'a b'. Say in --list-separator"),
        ("7|8", "a|b;c", "--list-separator"),
        ("7|8", "[a|b;c]", "--list-separator"),
        ("7|8", "[[1|2]|[3]]", "--list-separator"),
        (",9", ",a;b", r"line 4: tags is 'a;b', and in an earlier row '7\|8'"),
        ("y,price,user,tags\n", "y,price,user,tags\n" + "1,1,2,u,t\n", "line 2: 5 columns"),
        ("7|8", "a|" * 1025, "over the limit of 1,024 values"),
        ("Ab", '"A\nb', "line 2: a quote is not closed"),
        ("price", "prize", "no column price. Did you mean prize"),
        ("y,", "z,", "no column y.*unlabelled"),
        ("tags", "tags,user", "2 columns are named user"),
        ("y,price,user,tags\n", "", "needs a header"),
    ],
)
def test_faults_name_their_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        parse_text(tmp_path, CLEAN.replace(old, new))


def test_numbers_and_any_letters_can_mean_missing(tmp_path):
    content = "y,price,user,tags\n1,-999.0,-999.0,-999|7\n0,0,ÜBER,Über|über\n"
    found = parse_text(tmp_path, content, missing_values=("-999", "0", "Über"))
    assert found == [[1, None, None, ["7"]], [0, None, None, []]]
    table = {"y": [1, 0], "price": pa.array([9.99, 2], pa.float32()), "user": [-1, 2]}
    pq.write_table(pa.table(table), path := tmp_path / "t.parquet")
    columns = COLUMNS | {"multi_hot": None, "missing_values": ("9.99", "-1.0")}
    assert parse(path, "table", **columns) == [[1, None, None], [0, 2, "2"]]


def test_a_header_that_lacks_a_name_is_named(tmp_path):
    header, *rows = CLEAN.splitlines()
    for changed in ("1,{}\n", "{},\n"):
        with pytest.raises(InputError, match="the header has 4 names, and the rows have 5"):
            parse_text(tmp_path, header + "\n" + "".join(map(changed.format, rows)))


def test_only_the_folders_right_above_a_file_are_columns(tmp_path):
    (folder := tmp_path / "price=1/logs/user=u").mkdir(parents=True)
    assert parse_text(folder, "y,price,tags\n1,2,\n") == [[1, 2, "u", []]]
    with pytest.raises(InputError, match="no column price"):
        parse_text(folder, "y,tags\n1,\n")


def test_blocks_of_well_compressed_parquet_stay_small(tmp_path):
    texts = pa.array(["x" * 1000] * 2000)
    for column in (texts, texts.dictionary_encode(), [[]] * 100 + [[7] * 250] * 1900):
        pq.write_table(pa.table({"a": column}), path := tmp_path / "t.parquet")
        (piece,) = cut_into_pieces(find_layout(path, NameFinder(("a",))), 1 << 30)
        rows = [len(block.row_lines) for block in read_piece(piece, 100_000)]
        assert sum(rows) == 2000
        assert max(rows) <= 100


def test_parquet_that_holds_no_values_is_refused(tmp_path):
    pairs = pa.array([[("a", 1)], [], []], pa.map_(pa.string(), pa.int8()))
    with pytest.raises(InputError, match=r"tags holds map.*not lists"):
        parse_parquet(tmp_path, tags=pairs)
    with pytest.raises(InputError, match="user holds string, not UTF-8"):
        parse_parquet(tmp_path, user=pa.array([b"\xff", b"a", b"b"]).view(pa.string()))


def test_the_label_is_no_feature(tmp_path):
    with pytest.raises(InputError, match="y is named twice"):
        parse_text(tmp_path, CLEAN, dense=("*",))


@pytest.mark.parametrize(
    "changed",
    [
        {},
        {"y": [True, False, True], "price": ["-1.5", None, "2000"], "tags": ["7|8", None, "9"]},
        {"price": [decimal.Decimal("-1.5"), None, decimal.Decimal(2000)]},
        {"user": pa.array(["Ab", "12", None]).dictionary_encode()},
        {"tags": pa.array([[7, 8], None, [None, 9]], pa.large_list(pa.int16()))},
        {"tags": [[7.0, 8.0], [float("nan")], [9.0]]},
    ],
)
def test_parquet_of_any_type_gives_the_same_rows(tmp_path, changed):
    assert parse_parquet(tmp_path, **changed) == ROWS


def test_large_ids_keep_their_digits_or_are_refused(tmp_path):
    ids = pa.array([2**64 - 1, 12, None], pa.uint64())
    assert [row[2] for row in parse_parquet(tmp_path, user=ids)] == [str(2**64 - 1), "12", None]
    assert parse_parquet(tmp_path, user=[1e15, 2.5, None])[0][2] == "1" + "0" * 15
    with pytest.raises(InputError, match=r"row 2: user .* has lost digits"):
        parse_parquet(tmp_path, user=[1.0, 1e17, None])
    with pytest.raises(InputError, match=r"user holds list.*--multi-hot"):
        parse_parquet(tmp_path, user=[[1], [2], [3]])
