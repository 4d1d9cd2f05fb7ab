"""`flowsim doctor`."""

from flowsim.cli.options import JsonOption
from flowsim.cli.terminal import show, show_json, tell_findings
from flowsim.codes import Code
from flowsim.errors import Diagnostic, RunError


def doctor(as_json: JsonOption = False) -> int:
    """Show the devices and libraries, and test each engine against known answers."""
    from flowsim.devices.rates import with_timed_rates
    from flowsim.doctor import views
    from flowsim.doctor.inventory import take_inventory
    from flowsim.doctor.self_test import self_tests

    inventory = take_inventory()
    if not as_json:
        # Before the tests, since a broken driver can hang them.
        show(views.inventory_text(inventory) + "\n")
    results = [test.run() for test in self_tests(inventory)]
    for gpu in inventory.machine.gpus:
        with_timed_rates(gpu, with_memory=True)
    if as_json:
        show_json(views.document(inventory, results))
    else:
        show(views.results_text(results))
    failures = [
        Diagnostic(Code.ENGINE, f"{one.test} on {one.device}: {one.message}", help=one.help)
        for one in results
        if one.status == "failed"
    ]
    tell_findings(dict.fromkeys(failures))
    return RunError.exit_code if failures else 0
