"""The dependency parser and the character model, on text of their own."""

import itertools
import re

import numpy as np
import pytest

import danlu

TREEBANK = """# text = The dog's asleep
1 The _ DET DT _ 2 _ _ _
2-3 dog's _ _ _ _ _ _ _ _
2 dog _ NOUN NN _ 4 _ _ _
3 's _ AUX VBZ _ 4 _ _ _
4 asleep _ ADJ JJ _ 0 _ _ _
4.1 now _ ADV RB _ _ _ _ _

1 Feed _ VERB VB _ 0 _ _ _
2 the _ DET DT _ 3 _ _ _
3 dog _ NOUN NN _ 1 _ _ _

1 Yes _ INTJ UH _ 0 _ _ _

""".replace(" ", "\t")


def write_treebank(folder, text):
    for split in ("dev", "test"):
        (folder / f"tiny-{split}.conllu").write_text(text, "utf-8-sig", newline="\r\n")


def test_the_parser_learns_a_tiny_treebank(run, tmp_path):
    write_treebank(tmp_path, TREEBANK * 32)
    assert run("dependency_parser", tmp_path, "--width=32", "--epochs=15").endswith("test UAS: 100.0\n")


def test_a_word_without_a_head_is_named_by_its_line(run, tmp_path):
    write_treebank(tmp_path, TREEBANK.replace("NN\t_\t4", "NN\t_\t_"))
    with pytest.raises(SystemExit, match=r"tiny-dev\.conllu, line 4: "):
        run("dependency_parser", tmp_path)


def is_projective_tree(heads):
    arcs = [sorted(arc) for arc in enumerate(heads, 1)]
    tops = list(heads)
    for _ in heads:
        tops = [top and heads[top - 1] for top in tops]
    return heads.count(0) == 1 and not any(tops) and not any(a < c < b < d for a, b in arcs for c, d in arcs)


@pytest.mark.parametrize("words", [1, 2, 3, 5])
def test_the_decoder_finds_the_best_of_all_projective_trees(example, words):
    best_tree = example("dependency_parser")["best_tree"]
    trees = np.array(list(filter(is_projective_tree, itertools.product(range(words + 1), repeat=words))))
    for scores in np.random.default_rng(0).normal(size=(20, words + 1, words + 1)):
        assert best_tree(scores) == trees[scores[np.arange(1, words + 1), trees].sum(1).argmax()].tolist()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_character_model_learns_a_refrain(run, tmp_path, encoding):
    (tmp_path / "input.txt").write_text("là di dà\n" * 1500, encoding, newline="\r\n")
    printed = run("char_lstm", tmp_path, "--width=16", "--epochs=12")
    assert float(re.search(r"held out: (\S+)", printed)[1]) < 1  # the frequencies alone give 1.74


def test_dropped_recurrent_weights_get_no_gradient(example):
    danlu.manual_seed(0)
    model = example("char_lstm")["CharacterModel"](5, 32, 0.5)
    model(danlu.randint(5, (6, 4)), model.start(4))[0].square().sum().backward()
    assert 0.45 < (model.lstm.weight_hh_l0.grad == 0).float().mean() < 0.55


def test_a_text_that_is_too_short_is_refused(run, tmp_path):
    (tmp_path / "short.txt").write_text("To be")
    with pytest.raises(SystemExit, match="has 5 characters"):
        run("char_lstm", tmp_path / "short.txt")
