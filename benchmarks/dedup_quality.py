"""Precision and recall of the dataset's dedup, on planted copies and on a public corpus.

    python benchmarks/dedup_quality.py [FOLDER]

FOLDER is `optimized_cuda_code/` of a checkout of deepreinforce-ai/CUDA-L1: up to five kernels for each of 250 problems.
Without it, copies are planted of the test suite's kernels alone. The copies and the corpus's reference labels are
made with Python's tokenizer, Pygments and difflib, none of which the dedup uses.
"""

import ast
import contextlib
import difflib
import io
import json
import random
import re
import sys
import tempfile
import tokenize
import warnings
from collections import Counter, defaultdict
from pathlib import Path

from kernelgrove.export.dataset.dedup import find_duplicates
from kernelgrove.export.runs import load_runs
from pygments.lexers import CudaLexer
from pygments.token import Comment, Keyword, Name, Number

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))
from synthetic_runs import RunBuilder  # noqa: E402

LEXER = CudaLexer()


def duplicates_in(groups: list[list[tuple[str, float]]]) -> list[dict[int, tuple[int, str]]]:
    """For each group of (code, speedup): the index of each duplicate, with its keeper's and the reason."""
    with tempfile.TemporaryDirectory() as folder:
        builder = RunBuilder(Path(folder))
        search = builder.search()
        ids = [[builder.add(search, code, speedup).id for code, speedup in group] for group in groups]
        attempts = load_runs([builder.save()]).attempts
        found = [find_duplicates([attempts[each] for each in group]) for group in ids]
    return [
        {group.index(copy.id): (group.index(of.id), reason) for copy, (of, reason) in duplicates.items()}
        for group, duplicates in zip(ids, found, strict=True)
    ]


def cpp_strings(tree: ast.AST) -> list[ast.Constant]:
    strings = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return [node for node in strings if re.search(r"__global__|#include", node.value)]


def relaid(code: str, rng: random.Random) -> str:
    tree = ast.parse(code)
    for node in cpp_strings(tree):
        parts = []
        for kind, text in LEXER.get_tokens(node.value):
            if kind in (Comment.Single, Comment.Multiline):
                text = "\n" if text.endswith("\n") else " "
            elif text in ("{", ";"):
                text += rng.choice(("", "  ", " /* note */ "))
            parts.append(text)
        node.value = "// Another author's heading.\n" + "".join(parts)
    return f'"""Another docstring."""\n# And a comment.\n{ast.unparse(tree)}\n'


def renamed(code: str, rng: random.Random) -> str:
    """Python's assigned variables, and the C++ variables that follow a built-in type."""
    tree, prefix = ast.parse(code), rng.choice(("my_", "the_"))
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    assigned -= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in assigned:
            node.id = prefix + node.id
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [prefix + name if name in assigned else name for name in node.names]
    sources = cpp_strings(tree)
    solid = [(kind, text) for node in sources for kind, text in LEXER.get_tokens(node.value) if text.strip(" \n*&")]
    variables = {
        text
        for (before, _), (kind, text), (_, after) in zip(solid, solid[1:], solid[2:], strict=False)
        if before in Keyword.Type and kind is Name and after in ("=", ",", ";", ")", "[") and text[:2] != "__"
    }
    for node in sources:
        node.value = re.sub(
            r'"[^"\n]*"|#include.*|(?:\.|::|->)?\w+', lambda word: prefix * (word[0] in variables) + word[0], node.value
        )
    return relaid(ast.unparse(tree), rng)


def retuned(code: str, rng: random.Random) -> str | None:
    """One integer doubled, in the C++ if there is any."""
    tree = ast.parse(code)
    for node in cpp_strings(tree):
        tokens = list(LEXER.get_tokens(node.value))
        if places := [at for at, (kind, text) in enumerate(tokens) if kind in Number.Integer and text.isdigit()]:
            at = rng.choice(places)
            tokens[at] = (Number, str(2 * int(tokens[at][1]) or 1))
            node.value = "".join(text for _, text in tokens)
            return ast.unparse(tree)
    if numbers := [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and type(node.value) is int]:
        number = rng.choice(numbers)
        number.value = 2 * number.value or 1
        return ast.unparse(tree)
    return None


def planted(kernels: list[str]) -> None:
    rng = random.Random(0)
    # The first three are slower by luck, so that only the exact stages can catch them.
    plants = {
        "exact copy": (lambda code, _: code, 1.8, True),
        "comments and layout": (relaid, 1.8, True),
        "comments, layout and names": (renamed, 1.8, True),
        "one number changed, same speed": (retuned, 2.0, True),
        "one number changed, 10% slower": (retuned, 1.8, False),
        "another problem's kernel, same speed": (lambda code, _: other_than(code, kernels, rng), 2.0, False),
    }
    counts = Counter()
    print(f"Copies planted of {len(kernels)} kernels:")
    for name, (change, speedup, is_duplicate) in plants.items():
        pairs = [[(code, 2.0), (copy, speedup)] for code in kernels if (copy := change(code, rng))]
        dropped = sum(map(len, duplicates_in(pairs)))
        counts[is_duplicate, True] += dropped
        counts[is_duplicate, False] += len(pairs) - dropped
        print(f"  {name:38} dropped {dropped:4} of {len(pairs):4}, should be {'all' if is_duplicate else 'none'}")
    right = counts[True, True]
    print(
        f"  precision {right / (right + counts[False, True]):.3f}, recall {right / (right + counts[True, False]):.3f}"
    )


def other_than(code: str, kernels: list[str], rng: random.Random) -> str:
    return rng.choice([kernel for kernel in kernels if kernel != code])


def reference_tokens(code: str) -> list[str]:
    words = []
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        if token.type == tokenize.STRING and ";" in token.string:
            lexed = LEXER.get_tokens(token.string.lstrip("rf").strip("'\""))
            words += [text for kind, text in lexed if text.strip() and kind not in (Comment.Single, Comment.Multiline)]
        elif token.type != tokenize.COMMENT and token.string.strip() and not token.string.startswith('"""'):
            words.append(token.string)
    return words


def public(groups: list[list[str]]) -> None:
    """Every kernel gets the same speed, so that the text alone decides."""
    found = duplicates_in([[(code, 1.0) for code in group] for group in groups])
    likeness = []  # for each kernel: to the keeper it was dropped for, if any, and to the most alike earlier one
    for group, duplicates in zip(groups, found, strict=True):
        tokens = [reference_tokens(code) for code in group]
        for index, mine in enumerate(tokens):
            if group[index] in group[:index]:
                continue  # most of the corpus, and too easy to count
            ratios = [difflib.SequenceMatcher(None, other, mine, autojunk=False).ratio() for other in tokens[:index]]
            likeness.append((ratios[duplicates[index][0]] if index in duplicates else None, max(ratios, default=0)))
    reasons = Counter(reason for duplicates in found for _, reason in duplicates.values())
    print(f"Public corpus: {sum(map(len, groups))} kernels of {len(groups)} problems; dropped {dict(reasons)}")
    print("  Exact copies aside:")
    for least in (0.9, 0.95, 0.98):
        right = [to_keeper >= least for to_keeper, _ in likeness if to_keeper is not None]
        caught = [to_keeper is not None for to_keeper, to_any in likeness if to_any >= least]
        print(
            f"  a duplicate shares {least:.0%} of its tokens in order: precision {sum(right)}/{len(right)} = "
            f"{sum(right) / len(right):.3f}, recall {sum(caught)}/{len(caught)} = {sum(caught) / len(caught):.3f}"
        )


def read_corpus(folder: Path) -> list[list[str]]:
    groups = defaultdict(list)
    for path in sorted(folder.glob("*.json")):
        for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            with contextlib.suppress(SyntaxError):  # what does not parse could not have been verified
                if ast.parse(row["custom_code"] or "").body:
                    groups[row["level_id"], row["task_id"]].append(row["custom_code"])
    if not groups:
        sys.exit(f"{folder} holds no kernels")
    return list(groups.values())


def main() -> None:
    warnings.simplefilter("ignore")  # invalid escapes in the corpus's strings
    if len(sys.argv) > 1:
        groups = read_corpus(Path(sys.argv[1]))
        planted([group[0] for group in groups])
        public(groups)
    else:
        paths = (TESTS / "verdicts" / "cuda").glob("*_plain.py")
        planted([path.read_text(encoding="utf-8") for path in sorted(paths)])


if __name__ == "__main__":
    main()
