"""A heated room, which PythonFMU makes into an FMU. It stands in for your own tool's model."""

import math

from pythonfmu import Fmi2Causality, Fmi2Initial, Fmi2Slave, Fmi2Variability, Real

LOSS, CAPACITY = 150.0, 2e6  # Watts for each kelvin, and joules for each kelvin.


class Room(Fmi2Slave):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.heater, self.outside, self.temperature = 0.0, 278.0, 294.0  # Watts and kelvin.
        parameter = {"causality": Fmi2Causality.parameter, "variability": Fmi2Variability.fixed}
        state = {"causality": Fmi2Causality.output, "initial": Fmi2Initial.exact}
        self.register_variable(Real("heater", causality=Fmi2Causality.input))
        self.register_variable(Real("outside", **parameter))
        self.register_variable(Real("temperature", **state))

    def do_step(self, time, step):
        settled = self.outside + self.heater / LOSS
        self.temperature += (settled - self.temperature) * -math.expm1(-step * LOSS / CAPACITY)
        return True
