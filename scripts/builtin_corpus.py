#!/usr/bin/env python3
"""Generates the short stories that the built-in model is trained on, from a seeded grammar.

A story draws its cast once and refers to it throughout, so a model must use attention, and with
it the KV cache, to keep names, pronouns and objects straight.
"""

import argparse
import itertools
import random
import re
from collections.abc import Iterator

GIRLS = ["Lily", "Mia", "Anna", "Rose", "Zoe", "Kate"]
BOYS = ["Tom", "Ben", "Sam", "Max", "Finn", "Jack"]
ANIMALS = ["cat", "dog", "fox", "bear", "bird", "frog", "duck", "mouse"]
THINGS = ["ball", "hat", "kite", "book", "boat", "drum", "bell", "cup"]
COLOURS = ["red", "blue", "green", "white", "gold"]
HOMES = ["river", "hill", "farm", "sea"]
PLACES = ["park", "garden", "forest", "field", "town"]
FOODS = ["cake", "bread", "soup", "corn", "pie"]
TRAITS = ["little", "little", "kind", "brave", "happy", "shy"]

# {slot} is a member of the cast, <rule> is one of that rule's lines, and [a|b] is a or b.
RULES = {
    "opening": [
        "Once upon a time, there was a {trait} {kind} named {name}.",
        "Once upon a time, there was a {trait} {kind} named {name}.",
        "Once upon a time, a {trait} {kind} named {name} lived near the {home}.",
        "There was once a {trait} {kind} named {name}.",
        "Long ago, a {trait} {kind} named {name} lived by the {home}.",
    ],
    "when": ["One day", "One day", "One morning", "One sunny day", "One cold day"],
    "outing": ["<when>, {name} [went|went|ran|walked] to the {place}"],
    "spot": ["under a tree", "in the grass", "behind a rock", "by the old wall"],
    "ending": [
        "From that day on, {name} and the {animal} were [best|good] friends.",
        "{name} and the {animal} [played|sang|danced] until the sun went down.",
        "Then {name} went home and told {his} [mother|father] about the {animal}.",
        "That night, {name} went to bed with a smile.",
    ],
    "lost": [
        "{He} had a {colour} {thing}. <outing> and lost {his} {thing}. {He} was very sad. "
        "[A|A kind|A small] {animal} came to help, and they found the {colour} {thing} <spot>. "
        '["Thank you," said {name}.|{name} was so happy.]',
        "{He} loved {his} {colour} {thing}. <when>, the wind took the {thing} away. "
        "{name} looked [all day|in the {place}], but {he} could not find it. "
        'Then a {animal} said, "Look! Your {thing} is <spot>."',
    ],
    "found": [
        "<outing> and found a {colour} {thing} <spot>. Then {he} saw a sad {animal}. "
        '"Is this your {thing}?" asked {name}. "Yes, it is!" said the {animal}. '
        "{He} gave it back[|, and the {animal} was very happy].",
    ],
    "meal": [
        "{He} liked to [make|eat] {food}. <outing> and met a hungry {animal}. "
        '"May I have some {food}?" asked the {animal}. '
        '["Yes, you may," said {name}.|{name} smiled and gave it some.] '
        "They ate the {food} together.",
    ],
    "storm": [
        "<outing>. Soon it began to [rain|snow], and {he} could not find the way home. "
        '{He} was [cold|scared]. "Come with me," said a {animal}. '
        "It led {him} out of the {place}, and {name} was safe.",
    ],
    "lesson": [
        "{He} wanted to {skill}, but {he} did not know how. <outing> and asked a {animal} "
        'for help. "[Try again|Do not give up]," said the {animal}. {name} tried and tried. '
        "At last, {he} could {skill}!",
    ],
    "rescue": [
        "<outing> and heard a cry. A {animal} was stuck in [the mud|a hole|a net]. "
        '"[Please help me|I cannot get out]!" said the {animal}. '
        "{name} pulled with all {his} might, and soon the {animal} was free.",
    ],
    "story": ["<opening> [<lost>|<lost>|<found>|<meal>|<storm>|<lesson>|<rescue>] <ending>"],
}
CHOICE = re.compile(r"\[([^\[\]]*)\]|<(\w+)>")


def draw_cast(rng: random.Random) -> dict[str, str]:
    girl = rng.random() < 0.5
    he, him, his = ("she", "her", "her") if girl else ("he", "him", "his")
    return {
        "name": rng.choice(GIRLS if girl else BOYS),
        "kind": "girl" if girl else "boy",
        "He": he.capitalize(),
        "he": he,
        "him": him,
        "his": his,
        "home": rng.choice(HOMES),
        "place": rng.choice(PLACES),
        "trait": rng.choice(TRAITS),
        "animal": rng.choice(ANIMALS),
        "thing": rng.choice(THINGS),
        "colour": rng.choice(COLOURS),
        "food": rng.choice(FOODS),
        "skill": rng.choice(["swim", "sing", "dance", "jump", "read"]),
    }


def expand(text: str, rng: random.Random) -> str:
    def choose(match: re.Match[str]) -> str:
        options = RULES[match[2]] if match[2] else match[1].split("|")
        return expand(rng.choice(options), rng)

    return CHOICE.sub(choose, text)


def stories(seed: int) -> Iterator[str]:
    """Yields stories without end; the same seed gives the same ones."""
    rng = random.Random(seed)
    while True:
        yield expand("<story>", rng).format_map(draw_cast(rng))


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints generated stories, one on each line.")
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for story in itertools.islice(stories(args.seed), args.count):
        print(story)


if __name__ == "__main__":
    main()
