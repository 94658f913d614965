"""Generated source is formatted by the installed ruff."""

from irconv.codegen.formatting import formatted


def test_a_file_in_the_current_folder_does_not_stand_in_for_ruff(tmp_path, monkeypatch):
    (tmp_path / "ruff.py").write_text("print('other code')")
    monkeypatch.chdir(tmp_path)
    assert formatted("x=[ 1 ]") == "x = [1]\n"
