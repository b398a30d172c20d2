"""Reading a plain list of scores, one for each episode, as people keep them."""

import json
import re
import warnings
from io import StringIO
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

SCORE_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".npy")
MAX_SCORE_BYTES = 20_000_000
_MAX_CELLS = 10_000_000
_MAX_TITLE_LINES = 100
_SCORE_NAME = re.compile(r"(?i)\W*(ep(isode)?[ _]?|total[ _]?)?(score|reward|return)s?\W*")
_EPISODE_NAME = re.compile(r"(?i)\W*(i_)?(ep|episodes?)([ _]?(no|num|number))?\W*")
_NUMBER = re.compile(r"(?i)[-+]?(\.?\d[\d.,]*(e[-+]?\d+)?|nan|inf)")


def read_scores(path: Path, column: str | None = None) -> np.ndarray:
    """The scores in a file with one of ``SCORE_SUFFIXES``. No code in the file runs.

    :param column: The name or number of the column that holds them, where several could.
    """
    if path.stat().st_size > MAX_SCORE_BYTES:
        raise ValueError(f"{path} is larger than the {MAX_SCORE_BYTES // 10**6} MB that a list of scores may be.")
    try:
        table = _read_table(path, column)
        name = _score_column(table, column, f"{path}:NAME")
        scores = _numbers(table[name])
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not text in UTF-8. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from error
    is_obvious = _SCORE_NAME.fullmatch(name) or (name.isdigit() and list(table) != ["0"])
    if column is None and not is_obvious:  # the name may be a spoiled first score, or that of another quantity
        warnings.warn(f"{path}: {name!r} is taken for the name of the scores.", stacklevel=2)
    return scores


def as_scores(data: Any) -> np.ndarray:
    """The scores in a list, an array, or a table such as a DataFrame."""
    table = _as_table(data)
    return _numbers(table[_score_column(table, None, "that column alone")])


def _read_table(path: Path, column: str | None) -> pd.DataFrame:
    if path.suffix.lower() == ".npy":
        try:  # mapping a file unpickles nothing, and allocates nothing for a size that its header merely claims
            return _as_table(np.array(np.lib.format.open_memmap(path, mode="r")))
        except ValueError as error:
            raise ValueError(f"this is not a whole array of numbers ({error}). Save it with np.save.") from error
    text = path.read_text(encoding="utf-8-sig").replace("\N{MINUS SIGN}", "-")
    if path.suffix.lower() == ".json":
        return _as_table(json.loads(text))
    table = _parse_text(text)
    if column is None and "1" in table and not re.search('[;\t"]', text):
        _refuse_decimal_commas([word.rstrip(",") for word in text.split()], table["1"])
    return table


def _refuse_decimal_commas(words: list[str], first_column: pd.Series) -> None:
    """A word such as 5,5 may be one score or two numbers. They are two if the first one numbers the episodes."""
    example = next((word for word in words if "," in word), None)
    if not example or len(words) < 2 or not all(re.fullmatch(r"(?i)[-+]?\d+(,\d+)?(e[-+]?\d+)?", x) for x in words):
        return
    is_numbered = len(first_column) == len(words) and _counts_episodes(first_column)
    if not (is_numbered and (words[0].startswith(("0,", "1,")) or len(words) >= 10)):
        raise ValueError(
            f"{example!r} may be one score with a decimal comma, or two columns. For the first, write decimals as "
            f"{example.replace(',', '.')}. For the second, add a first line with the columns' names."
        )


def _as_table(data: Any) -> pd.DataFrame:
    if isinstance(data, dict):
        table = _lists_in(data)
    elif isinstance(data, pd.DataFrame) or (isinstance(data, list) and data and isinstance(data[0], dict)):
        table = pd.DataFrame(data)
    else:
        array = np.asarray(data)
        if array.ndim not in (1, 2):
            raise ValueError(f"expected a list of scores, but got {type(data).__name__} with the shape {array.shape}.")
        table = pd.DataFrame(array) if array.dtype.names else _unnamed(pd.DataFrame(array))
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="episode")).rename(columns=str)


def _lists_in(data: dict[Any, Any]) -> pd.DataFrame:
    """A column for each list, named by its dotted keys. Single values, such as a seed, are passed over."""
    # pandas writes a column as a dict by row number.
    numbered = {x: [*y.values()] for x, y in data.items() if isinstance(y, dict) and "".join(map(str, y)).isdecimal()}
    lists = {name: part for name, (part,) in pd.json_normalize(data | numbered).items() if isinstance(part, list)}
    return pd.DataFrame(zip_longest(*lists.values(), fillvalue=""), columns=list(lists), dtype=object)


def _unnamed(table: pd.DataFrame) -> pd.DataFrame:
    """Number the columns from 1. Without names to go by, the episodes run along the longer side."""
    if table.shape[1] > len(table) > 0:
        table = table.T.set_axis(pd.RangeIndex(1, table.shape[1] + 1, name="episode"))
    return table.set_axis([str(number + 1) for number in range(table.shape[1])], axis=1)


def _parse_text(text: str) -> pd.DataFrame:
    """The cells as text, by line number and column name."""
    if printed := re.fullmatch(r"\s*(?:\w+\s*[=:]\s*)?\[(.*)\]\s*", text, re.DOTALL):  # what print(scores) writes
        return _as_table(re.sub(r"np\.\w+\(([^()]*)\)", r"\1", printed[1]).replace(",", " ").split())
    cells = _cells(text.removeprefix("# "))  # np.savetxt puts this before the names
    filled = cells.fillna("").ne("")
    table = cells.fillna("").loc[filled.any(axis=1), filled.any()]
    if (header := _header_line(table)) is None:
        return _unnamed(table)
    for line in cells.index[filled.loc[:, cells.loc[header].isna()].any(axis=1) & (cells.index > header)]:
        raise ValueError(f"line {line} has more values than line {header} has names. Write decimals as 1.5.")
    names = [name or f"column {number}" for number, name in enumerate(table.loc[header], 1)]
    return table.loc[header + 1 :].set_axis(names, axis=1)


def _cells(text: str) -> pd.DataFrame:
    """NaN past the end of a line. The last line shows the separator, since a title may hold any."""
    lines = pd.Series(text.rstrip().split("\n")).str.strip(" ").replace('""', "nan")  # as pandas writes a missing score
    separator = next((mark for mark in ";\t, " if mark in lines.iloc[-1]), ",")
    if len(lines) * (width := lines.str.count(separator).max() + 1) > _MAX_CELLS:
        raise ValueError(f"this table has more than the {_MAX_CELLS:,} cells that a list of scores may have.")
    as_written = {"dtype": object, "keep_default_na": False, "skip_blank_lines": False, "skipinitialspace": True}
    table = pd.read_csv(StringIO("\n".join(lines)), sep=separator, names=range(width), engine="python", **as_written)
    return table.map(str.strip, na_action="ignore").set_axis(pd.RangeIndex(1, len(table) + 1, name="line"))


def _header_line(table: pd.DataFrame) -> int | None:
    """The line with the columns' names, if there is one. Lines above it are titles."""
    above = []
    for line, row in table.head(_MAX_TITLE_LINES).iterrows():
        if any(map(_NUMBER.fullmatch, row)) and row.iloc[0][:1] not in ("", "#"):
            break
        above.append(line)
    if above:
        return next((line for line in above if any(map(_SCORE_NAME.fullmatch, table.loc[line]))), above[-1])
    # pandas names columns 0, 1 and so on, and gives every score a decimal point.
    is_numbered = len(table) > table.shape[1] and table.iloc[0].tolist() == list(map(str, range(table.shape[1])))
    return table.index[0] if is_numbered and table.iloc[1:, -1].str.contains(".", regex=False).all() else None


def _score_column(table: pd.DataFrame, chosen: str | None, how_to_choose: str) -> str:
    if table.empty:
        raise ValueError("there are no scores. Expected one number for each episode.")
    if repeated := table.columns[table.columns.duplicated()].tolist():
        raise ValueError(f"several columns are named {repeated[0]!r}. Give them different names.")
    counters = [name for name in table if table.shape[1] > 1 and _counts_episodes(table[name])]
    numeric = [name for name in table if name not in counters and _is_mostly_numbers(table[name])]
    if not numeric and table.shape[1] > 1 and chosen not in table:
        raise ValueError(f"none of {', '.join(map(repr, table.columns[:20]))} holds a score for each episode.")
    candidates = [name for name in numeric if _SCORE_NAME.fullmatch(name)] or numeric or list(table)
    if chosen in table or (chosen is None and len(candidates) == 1):
        return chosen or candidates[0]
    problem = "several columns could be the score" if chosen is None else f"there is no column {chosen!r}. Expected"
    raise ValueError(f"{problem}: {', '.join(map(repr, candidates[:20]))}. Choose one by giving {how_to_choose}.")


def _is_mostly_numbers(column: pd.Series) -> bool:
    """A column that is named as the score needs only one, so that its spoiled cells are reported."""
    share = _to_numbers(column[column != ""]).notna().mean()
    return bool(share > (0 if _SCORE_NAME.fullmatch(str(column.name)) else 0.5))


def _counts_episodes(column: pd.Series) -> bool:
    """Whether a column goes up by one. If its name says that it should, a jump would put scores in the wrong place."""
    numbers = _to_numbers(column)
    jumps = numbers.index[numbers.isna() | numbers.diff().fillna(1).ne(1)]
    is_named = bool(_EPISODE_NAME.fullmatch(str(column.name)))
    if is_named and len(jumps):
        problem = f"{column.name!r} does not go up by 1 (it is {str(column[jumps[0]])[:80]!r})"
        raise ValueError(f"{column.index.name} {jumps[0]}: {problem}. Give every episode once, in order.")
    return is_named or (len(numbers) > 1 and not len(jumps) and not _SCORE_NAME.fullmatch(str(column.name)))


def _to_numbers(column: pd.Series) -> pd.Series:
    text = column.astype(str)
    # 12,5 is a decimal. But 1,250 may be a thousand, so it takes another cell of the column to settle that.
    if text.str.fullmatch(r"[-+]?\d+,(\d{1,2}|\d{4,})").any():
        text = text.str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").astype(float)


def _numbers(column: pd.Series) -> np.ndarray:
    column = column.loc[: column[column != ""].index.max()]  # a neighbouring column may be longer
    numbers = _to_numbers(column)
    if len(wrong := numbers.index[~np.isfinite(numbers)]):
        raise ValueError(
            f"{column.index.name} {wrong[0]}: expected a score such as 13 or -1.5, not {str(column[wrong[0]])[:80]!r}."
        )
    return numbers.to_numpy()
