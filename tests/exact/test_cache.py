import sys
from pathlib import Path

import pytest

from lpmdp import ModelError
from lpmdp._base.jit import kernel


@pytest.mark.parametrize(("suffix", "left"), [("nbi", b""), ("nbc", b"not a pickle")])
def test_a_damaged_cache_is_named_and_deleting_it_mends(tmp_path, monkeypatch, suffix, left):
    (tmp_path / "doubling.py").write_text("def twice(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "doubling", raising=False)
    from doubling import twice

    compiled = kernel(twice)
    assert compiled(2) == 4
    folder = Path(compiled.stats.cache_path)
    (file,) = folder.glob(f"doubling.*.{suffix}")
    file.write_bytes(left)
    with pytest.raises(ModelError, match="Delete the .nbi and .nbc files") as caught:
        kernel(twice)(2)
    assert str(folder) in str(caught.value)
    file.unlink()
    assert kernel(twice)(3) == 6
