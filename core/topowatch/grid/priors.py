"""Everything that the estimator assumes before it sees a reading.

Errors are standard deviations, as a share of the value unless a unit is given. "Typical" powers are shares of
the model's median load. The settings of search effort are in `hypotheses/climbing.py` and `search.py`.
"""

from typing import NamedTuple


class Sensors(NamedTuple):
    pmu_bias: float = 0.003  # of the instrument transformers, in size and in radians
    pmu_noise: float = 0.001  # from frame to frame, until the frames show it
    pmu_floor: float = 0.002  # typical
    wander: float = 0.86  # the lag-one correlation of a PMU's slow error, as measured in the field
    rtu_bias: float = 0.01
    rtu_voltage_bias: float = 0.004
    rtu_noise: float = 0.006
    rtu_voltage_noise: float = 0.002
    rtu_floor: float = 0.006  # typical: rounding
    dead_band: float = 2.0  # times the noise, for a channel that repeats its value
    rtu_late_s: float = 0.6  # how long after a scan its stamp may be
    skew: float = 0.006  # of a PMU's power, against RTUs that were read a little earlier or later
    skew_of_angle: float = 0.3  # radians: what that share is taken of, for a voltage
    drift_per_s: float = 0.002  # of a power, while its device is not heard


class Case(NamedTuple):
    """How far today's grid is from the model. The data scales each scatter up or down."""

    system_load: float = 0.3
    system_generation: float = 0.4
    system_reactive_load: float = 0.15
    system_voltage: float = 0.02
    load: float = 0.1
    generation: float = 0.45  # a quarter of the units are off, and the rest share their output
    idle_generation: float = 0.05  # of its capacity, for a unit that the model has idle
    setpoint: float = 0.02  # a unit that is off, or at a reactive limit, does not hold it
    voltage: float = 0.2  # at any other bus
    infeed_angle: float = 0.15  # radians, where there are several
    tap: float = 0.018
    shunt: float = 0.7  # half are switched out
    impedance: float = 0.02
    floor: float = 0.002  # typical


class Drift(NamedTuple):
    """How far the grid moves by itself between the readings before a step and those after it."""

    system_load: float = 0.003
    system_generation: float = 0.05  # governors share out what is lost
    load: float = 0.01
    generation: float = 0.01
    setpoint: float = 0.002  # a unit that is off, or at a reactive limit, does not hold it
    unregulated: float = 0.7  # of what a unit's voltage would move, if it did not hold it
    unseen_impedance: float = 0.12  # the error in a circuit whose status has not been seen, as it may be open
    within_scan: float = 0.005  # of each load and unit, between one RTU's turn and another's
    swing: float = 0.01  # of a flow's change
    between_scans: float = 2.5  # times those three, where most readings are RTUs'
    voltage_dependence: float = 1.2  # of power on voltage: constant power has 0, and constant impedance 2


class Rates(NamedTuple):
    """The odds that a step involves one event of a kind, anywhere on the grid."""

    opened: float = 0.8
    closed: float = 0.3
    closed_unseen: float = 0.1  # a circuit that was open unknown to us
    altered: float = 1e-4
    added: float = 0.05
    split: float = 0.05
    blackout: float = 0.05
    load: float = 0.6
    generation: float = 0.8
    trip: float = 1.5
    setpoint: float = 1.0
    shunt: float = 1.5
    tap: float = 1.5
    channel: float = 0.1
    zero: float = 0.02
    clock: float = 0.1
    forged: float = 0.01
    unexplained: float = 0.05


class LogOdds(NamedTuple):
    """Natural logarithms."""

    at_start: float = -2.0  # times the rates: the model is wrong from the first reading
    without_step: float = -11.0  # times the rates: the topology has changed and no step was seen
    least_at_step: float = -4.6  # times the rates, however many steps have changed nothing
    fault_without_step: float = -4.0
    undone_without_step: float = -4.0
    one_end: float = -2.0  # an open circuit is open at one end only
    not_by_switch: float = -5.0  # a line is open though the model's own breaker for it is closed
    same_taps: float = -6.0  # a parallel transformer is open, rather than on the same tap as its twin
    status_for: float = 3.5  # a newly reported status is true; so analogs of 100 to 1 outweigh it
    status_against: float = -3.0  # times the rates: a change that the status hides
    named_circuit: float = 2.0  # a circuit exists, once someone has put a meter on it
    beside_repair: float = -3.0  # times the rates: something else changes just as a circuit is put back
    out_unseen: float = -4.2  # a circuit whose status has not been seen was open all along
    multiple: float = -1.5  # times the rate: a step opens more than one circuit
    twin: float = -3.0  # a circuit opens with one that is parallel to it
    hidden: float = -4.0  # a circuit is open, if a device at one end is known to be false; half of it at both
    transfer: float = -3.0  # a radial circuit opens as a tie closes
    redispatch: float = 4.5  # times the rate: what one generator gives up, another takes on
    unit_off: float = -1.1  # a quarter of the units are
    shed: float = -1.2  # times the rate of trips: a whole load is lost, and not a generator
    spread: float = -1.5  # a blackout takes in a neighbouring bus
    stays_dead: float = -0.5  # a dead bus is left out of a restoration
    live_island: float = -2.0
    black_start: float = -5.0  # a dead island comes alive by itself, or units run in one that has no load
    dead_sensor: float = -5.5  # a voltage reads zero at a live bus
    impossible: float = -200.0  # an island lives with no source, or power is metered through an open circuit
    hides: float = -3.5  # a device is false, given that a circuit at its bus has opened
    accomplice: float = -3.0  # a device is false, given a false one at its bus or the next
    another_clock: float = -3.0
    bad_channel: float = -4.0  # a faulty channel reads just this, against a sound one's fitting
    forgery: float = -4.5  # the same for a false device that does not simply hold its readings,
    forged_reading: float = -0.4  # and for each of its numbers
    coincidence: float = -8.0  # a channel fails just as something else happens
    whole_area: float = -2.0  # times the rate of what is unexplained
    persists: float = -2.0  # something else happens where something has just been unexplained
    level: float = -1.6  # a class of errors is larger or smaller than usual
    fresher: float = -4.0  # the case is nearer to today's grid than usual, in one class
    flawless: float = -7.0  # sensors or impedances are better than real ones
    analog: float = 4.6  # the evidence at which the analogs speak for themselves, beside a status
    observed: float = -9.0  # the evidence against a status, for the other to count as seen


SENSORS, CASE, DRIFT, RATES, LOG_ODDS = Sensors(), Case(), Drift(), Rates(), LogOdds()
