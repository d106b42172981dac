"""From metadata tables and transcripts to a model's inputs."""

import numpy as np
import pytest

from dyadcast import DyadcastError
from dyadcast.corpus import TrackKey
from dyadcast.features.context import Context, ContextEncoder, FeatureSeries
from dyadcast.io.tables.metadata import read_metadata
from dyadcast.stages import features


@pytest.fixture
def parse_metadata(tmp_path):
    def parse_metadata(text, keys):
        (tmp_path / "people.csv").write_text(text, "utf-8")
        return list(read_metadata(tmp_path / "people.csv", keys).values())

    return parse_metadata


@pytest.fixture
def fit_column(parse_metadata):
    def fit_column(cells, separator="\t"):
        rows = [f"p{index}{separator}{cell}" for index, cell in enumerate(cells)]
        keys = [TrackKey("1", "t", f"p{index}") for index in range(len(cells))]
        people = parse_metadata("\n".join([f"participant{separator}x", *rows]), keys)
        encoder = ContextEncoder.from_contexts([Context(person) for person in people])
        return encoder, [encoder.encode_metadata(person).item() for person in people]

    return fit_column


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["5%", "20 %", "100%"], "\t", [0.05, 0.2, 1]),
        (["$900", "$1,200.50", "$3,000"], "\t", [900, 1200.5, 3000]),
        (["1 year", "9 years", "25 Years"], ",", [1, 9, 25]),
        (["950", "1\xa0200", "2'000"], ",", [950, 1200, 2000]),
        (["950", "1,200", "1,000,000"], "\t", [950, 1200, 1e6]),
        (["950", "1.200", "3.400,5"], ";", [950, 1200, 3400.5]),
        (["0,5", "1,200", "2"], "\t", [0.5, 1.2, 2]),
        (["1", "1,200", "2"], ";", [1, 1.2, 2]),
        (["1", "1.200", "2"], ",", [1, 1.2, 2]),
        (["\u22121", "1e-3", "2"], ",", [-1, 0.001, 2]),
    ],
)
def test_numbers_are_read_with_units_and_separators(fit_column, cells, separator, expected):
    encoder, encoded = fit_column(cells, separator)
    low, middle, high = expected
    assert encoder.metadata_ranges["x"] == pytest.approx([low, high])
    assert encoded == pytest.approx([-1, 2 * (middle - low) / (high - low) - 1, 1])


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["950", "2,400", "3"], "\t", r"x: '2,400' could be 2400 or 2\.4"),
        (["950", "2.400", "3"], ";", r"x: '2\.400' could be 2400 or 2\.4"),
        (["0,5", "2.400", "3"], "\t", r"x: '2\.400' could be 2400 or 2\.4"),
        (["950", "2,400", "3"], ",", "has more cells than the header"),
        (["5%", "0.1", "45%"], ",", r"x: '0\.1' differs from the column's unit \(%\)"),
        (["170 cm", "1.8 m", "165cm"], ",", r"x: '1\.8 m' differs from the column's unit \(cm\)"),
    ],
)
def test_rejects_an_ambiguous_number(fit_column, cells, separator, message):
    with pytest.raises(DyadcastError, match=rf"(?s)people\.csv.* row 3: {message}"):
        fit_column(cells, separator)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["5-9", "10-14", "15-19"], [-1, 0, 1]),
        (["none", "ssri", "None"], [-1, 1, -1]),
        (["Perú", "Peru\u0301", "PERÚ.", "Chile"], [1, 1, 1, -1]),
    ],
)
def test_categories_are_normalised_and_naturally_sorted(fit_column, cells, expected):
    assert fit_column(cells)[1] == expected


def test_stored_encoder_keeps_its_categories_and_decimal_comma():
    encoder = ContextEncoder(
        {"metadata": 2}, {"x": ["10%", "45%", "5%"]}, {"x": [0, 2], "y": [0, 2.5]}
    )
    assert encoder.encode_metadata({"x": "5%", "y": "1,250"}).tolist() == [1, 0]
    assert encoder.encode_metadata({"x": "10%", "y": 2.5}).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("7,,3", "participant '7' is spelt '007' in the sheet"),
        ("007,1,3", "session '1' is spelt '01' in the sheet"),
        (",01,3", "participant is empty"),
    ],
)
def test_rejects_a_row_with_mismatched_or_empty_ids(parse_metadata, row, message):
    with pytest.raises(DyadcastError, match=f"row 3: {message}"):
        parse_metadata(
            f"participant,session,mood,age\n007,,,30\n{row}", [TrackKey("01", "t", "007")]
        )


def test_ids_match_in_any_unicode_form_and_na_matches_every_session(parse_metadata):
    text = "participant,session,mood,age\nZoe\u0308,NA,,30\nZoë,1,3,\n,,3,30"
    assert parse_metadata(text, [TrackKey("1", "t", "Zoë")]) == [{"age": "30", "mood": "3"}]


def test_rejects_a_duplicate_column(parse_metadata):
    with pytest.raises(DyadcastError, match="more than one column named mood"):
        parse_metadata("participant,mood,Mood\na,1,2", [TrackKey("1", "t", "a")])


def test_metadata_is_scaled_by_the_training_ranges():
    people = [
        {"age": "20", "country": "Peru", "mood": "3"},
        {"age": "60", "country": "Chile", "mood": "3"},
    ]
    encoder = ContextEncoder.from_contexts([Context(person) for person in people])
    encoded = encoder.encode_metadata({"age": 30, "country": "peru", "mood": "5"})
    assert encoded.tolist() == [-0.5, 1, 0]
    assert encoder.encode_metadata({"age": "90", "country": "Cuba"}).tolist() == [1, 0, 0]
    with pytest.raises(DyadcastError, match="also needs the metadata"):
        encoder.encode_context(Context(), np.zeros(1))


def test_metadata_merges_participant_rows_and_session_rows(tmp_path):
    keys, path = [TrackKey("1", "t", "a"), TrackKey("2", "t", "a")], tmp_path / "people.csv"
    path.write_text("Participant;Session;Age;Mood\na;;31;\na;2;;4,5\nz;;50;")
    assert list(read_metadata(path, keys).values()) == [{"age": "31"}, {"age": "31", "mood": "4,5"}]
    with pytest.raises(DyadcastError, match="has no values for 1/t/b"):
        read_metadata(path, [TrackKey("1", "t", "b")])
    path.write_text("participant,age\na,9\nb,25\nc,unknown")
    with pytest.raises(DyadcastError, match="row 4: age: 'unknown' is not a number"):
        read_metadata(path, keys)


@pytest.mark.slow
def test_transcript_features_average_the_utterances_that_end_in_the_window(tmp_path):
    utterances = ["I love dogs.", "I adore puppies.", "The invoice is overdue."]
    blocks = [
        f"{n}\n00:00:0{3 * n},000 --> 00:00:0{3 * n + 2},000\n{s}\n"
        for n, s in enumerate(utterances)
    ]
    (tmp_path / "a.srt").write_text("\n".join(blocks))
    model = "sentence-transformers/all-MiniLM-L6-v2"
    features.embed_transcripts(
        {TrackKey("1", "t", "a"): tmp_path / "a.srt"}, model, tmp_path / "out"
    )
    series = FeatureSeries.from_file(tmp_path / "out/1/t/a.npz")
    dogs, puppies, invoice = series.values
    assert dogs @ puppies > 0.6 > 0.2 > dogs @ invoice
    expected = [0 * dogs, dogs, (dogs + puppies) / 2, puppies]
    np.testing.assert_allclose(
        series.average_over_windows(np.array([1.9, 4.9, 5, 7.9])), expected, atol=1e-6
    )
