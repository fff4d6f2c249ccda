"""`--fail-on-skip`, for a machine that should be able to run every test."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count each skip as a failure")


def pytest_configure(config):
    if config.getoption("--fail-on-skip"):
        config.pluginmanager.register(_FailOnSkip())


class _FailOnSkip:
    """Reports are changed where they are made, so xdist's workers send them on as failures."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        return _strict((yield))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        return _strict((yield))


def _strict(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        path, line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"{reason} ({path}:{line}, --fail-on-skip)"
    return report
