"""The examples of decisions under risk earn their certificates, and keep them on far more rows."""

from examples import portfolio, service_level


def test_the_certified_portfolio_keeps_its_limit_for_little_return():
    table, certificate = portfolio.main()
    assert certificate.verdict == "holds"
    assert table.certified["CVaR"] <= portfolio.LIMIT < table.unconstrained["CVaR"]
    assert table.certified["mean return"] > 0.9 * table["at the limit"]["mean return"]


def test_the_certified_order_covers_demand_with_less_stock_than_a_fixed_one():
    table, certificate = service_level.main()
    assert certificate.verdict == "holds"
    assert (
        table["mean forecast"]["days covered"]
        < 0.6
        < service_level.SERVICE
        <= table.certified["days covered"]
    )
    assert table.certified["mean order"] < 0.9 * table["one fixed order"]["mean order"]
