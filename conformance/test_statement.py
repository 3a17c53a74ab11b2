from conformance.tables import STATEMENT, filled


def test_the_statements_tables_are_those_of_the_code():
    assert STATEMENT.read_text() == filled(STATEMENT.read_text()), "run: python -m conformance.tables"
