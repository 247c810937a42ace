from minidl.tasks.reports.table import Table

NAME = "<b>[red]a|b[/red]</b>"
TABLE = Table("x < y", {NAME: {"ms": 1234.5, "empty": None}, "other": {"note": "&"}}, "<i>", names="case")


def test_rows_may_differ_in_their_columns_and_an_empty_column_is_left_out():
    assert TABLE.grid() == [["case", "ms", "note"], [NAME, "1,234", ""], ["other", "", "&"]]


def test_a_users_text_stays_text_in_every_format():
    assert NAME in str(TABLE)
    assert r"a\|b" in TABLE.markdown()
    html = TABLE.html({NAME: "#0072B2"})
    assert "<b>" not in html and "<i>" not in html and "x &lt; y" in html and html.count("#0072B2") == 1


def test_latex_gets_greek_letters_and_subscripts_as_mathematics():
    latex = Table("Δ", {"Adam β₂, λ": {"loss": 1.0}}).latex()
    assert latex.isascii() and r"{Adam $\beta$$_2$, $\lambda$}" in latex and r"$\Delta$" in latex
