"""Each scenario is a function of a Round, and takes all its parameters from the round's dice."""

from functools import partial

from soak.scenarios import churn, hotplug, shortage, signals, tables

SCENARIOS = {
    **{scenario.__name__: scenario for scenario in (
        churn.churn_launched, churn.churn_attached,
        tables.rows, tables.objects, tables.cells, tables.frames, tables.segment, tables.threads,
        tables.callers,
        hotplug.cpus_stat, hotplug.cpus_func, hotplug.many_cpus, hotplug.device,
        shortage.full_disk, shortage.descriptors, shortage.descriptors_later, shortage.program_descriptors)},
    **{f"{scenario.__name__}_{mode}": partial(scenario, mode=mode)
       for scenario in (signals.stopped, signals.killed) for mode in signals.MODES},
}
NEED_MANY_CPUS = {"many_cpus"}
