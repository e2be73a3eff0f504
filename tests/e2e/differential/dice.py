"""The random choices that the generators make."""

import random


class Dice(random.Random):
    def percent(self, chance):
        return self.random() * 100 < chance

    def weighted(self, weights):
        """One key of {choice: weight}."""
        return self.choices(list(weights), list(weights.values()))[0]
