"""Free text: how it is recognised, read and explained, and what a model needs of its encoder."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import manyfit
from manyfit import ManyfitClassifier
from manyfit._table.encoder import GRAPHS, TOKENIZER, Encoder
from manyfit._table.table import as_table
from manyfit._table.text import Vocabulary, is_free_text

ENCODER = "Xenova/all-MiniLM-L6-v2"
QUICK = {"shared": "linear", "cv": 2}


def reviews(n):
    rng = np.random.default_rng(n)
    y, filler = rng.integers(2, size=n), ["the", "food", "room", "was", "quite", "today", "here"]
    text = [" ".join([*rng.choice(filler, 4), ("awful", "lovely")[label]]) for label in y]
    return pd.DataFrame({"site": rng.choice(["a", "b"], n), "review": text}), y


@pytest.fixture(scope="module")
def fitted():
    return ManyfitClassifier("site", **QUICK).fit(*reviews(80))


@pytest.mark.parametrize(
    ("pattern", "count", "expected"),
    [
        ("it broke after {} days", 200, True), ("这个手机用了{}天就坏了", 200, True),
        ("it broke after {} days", 5, False), ("AB-{}-X", 200, False),
        ("Ann Lee{}", 200, False), ("12 34 56 {}", 200, False),
    ],
)  # fmt: skip
def test_free_text_has_many_values_of_several_words(pattern, count, expected):
    assert is_free_text([pattern.format(j) for j in range(count)], 200) is expected


@pytest.mark.parametrize(
    ("unit", "options"),
    [
        ("words", {"ngram_range": (1, 2)}),
        ("letters", {"analyzer": "char_wb", "ngram_range": (3, 5)}),
    ],
)
def test_a_vocabulary_gives_the_tf_idf_of_scikit_learn(unit, options):
    X = reviews(30)[0].drop_duplicates("review")
    vocabulary = Vocabulary.learn(as_table(X), 1, unit, np.ones(len(X), bool))
    peer = TfidfVectorizer(min_df=2, sublinear_tf=True, **options)
    expected = peer.fit_transform(X["review"]).toarray()
    found = vocabulary.read(as_table(X), [0, 1]).toarray()
    np.testing.assert_allclose(found[:, np.argsort(vocabulary.entries)], expected)


def test_text_is_recognised_and_survives_a_file_and_empty_cells(fitted, tmp_path):
    X, y = reviews(50)
    assert fitted.summary().roles["text"] == ["review"] and fitted.score(X, y) == 1.0
    X.loc[:2, "review"] = [None, "", "zzz"]
    fitted.save(tmp_path / "model")
    found = manyfit.load(tmp_path / "model").predict_proba(X)
    np.testing.assert_array_equal(found, fitted.predict_proba(X))
    assert (np.abs(found[:3] - 0.5) < 0.45).all()


def test_text_can_be_turned_off_and_is_refused_by_the_plain_model():
    assert not ManyfitClassifier("site", text=(), **QUICK).fit(*reviews(60)).summary().roles["text"]
    with pytest.raises(ValueError, match="cannot read free text"):
        ManyfitClassifier("site", text="review", slopes=(), shared="linear").fit(*reviews(60))


def test_the_words_add_up_to_their_column_and_the_verdict_leads(fitted):
    X = reviews(20)[0]
    words = fitted.explain(X, words=True)
    np.testing.assert_allclose(words.groupby("row")["part"].sum(), fitted.explain(X)["review"])
    assert set(words.groupby("row")["word"].first()) == {"awful", "lovely"}


@pytest.fixture(scope="module")
def downloaded():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return [Path(hub.hf_hub_download(ENCODER, name)) for name in (GRAPHS[0], TOKENIZER)]
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")


def test_an_encoder_knows_words_that_the_fit_never_saw(downloaded, tmp_path, monkeypatch):
    import huggingface_hub as hub

    bad = "awful horrible poor nasty dreadful rude bad lousy vile dirty gross disappointing"
    good = "lovely great fine tasty amazing nice good perfect splendid brilliant fantastic best"
    X = pd.DataFrame({"site": "a", "review": [f"it was {w}" for w in f"{bad} {good}".split()]})
    model = ManyfitClassifier("site", encoder=ENCODER, shared="linear").fit(X, np.arange(24) // 12)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 2**20
    download, calls = hub.hf_hub_download, []

    def watched(*arguments, **options):
        calls.append(options["local_files_only"])
        return download(*arguments, **options, cache_dir=cache)

    monkeypatch.setattr(hub, "hf_hub_download", watched)
    cache, model = None, manyfit.load(tmp_path / "model")
    X = pd.DataFrame({"site": "a", "review": ["it was terrible", "it was superb"]})
    assert not calls
    assert (model.predict_proba(X).diagonal() > 0.7).all()
    cache = tmp_path
    with pytest.raises(ValueError, match=f"not on this machine.*hf download {ENCODER}"):
        model.predict(X)
    assert all(calls)


def test_a_changed_or_broken_encoder_is_a_clear_error(downloaded, tmp_path):
    with pytest.raises(ValueError, match="neither a folder nor a model"):
        Encoder.fetch(tmp_path)
    (tmp_path / "model.onnx").write_text("no graph")
    shutil.copy(downloaded[1], tmp_path)
    encoder = Encoder.fetch(tmp_path)
    with pytest.raises(ValueError, match="cannot be run as a sentence encoder"):
        encoder.embed(["hello"])
    (tmp_path / "model.onnx").write_text("another file")
    with pytest.raises(ValueError, match="has changed since the fit"):
        encoder.embed(["hello"])
