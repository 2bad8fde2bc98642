"""The text that the fixtures are trained on and prompted with."""

STORY = (
    "The ferry left the island at six, an hour before the weather turned. Marta kept the log, because the captain's "
    "handwriting could not be read by anyone, the captain included. She wrote down the wind, the number of passengers "
    "and the state of the pumps, and then, since the page had room, she wrote down what the passengers carried: two "
    "crates of hens, a cello, a wedding cake in three boxes, and a door. Nobody could say whose door it was. It had "
    "been standing on the quay when the crew arrived, painted green, with the key still in its lock, and the deckhand "
    "had loaded it along with everything else. Halfway across, the fog came down and the engine began to miss. The "
    "engineer climbed out of his hatch to report that one of the four cylinders was waiting for the other three, or "
    "that the other three were waiting for it; he had not yet found out which. The captain asked how long it would "
    "take to find out. The engineer said that it depended on whether anyone had written down the order in which the "
    "noises had started. Everyone looked at Marta. She turned back one page, ran her finger down the margin, and read "
    "aloud: at 6:41 a knock, at 6:43 a whistle, at 6:44 the hens. The engineer nodded as though this settled the "
    "matter, and went below. Ten minutes later the engine was running evenly again, and the cellist, who had been "
    "sick over the rail, felt well enough to ask what had been wrong. When they reached the mainland, a man in a "
    "green coat was waiting at the end of the pier, and the first thing he said was"
)

CODE = '''def running_mean(values, window=3):
    """Averages each value with those before it."""
    total = 0.0
    for index, value in enumerate(values):
        total += value
        if index >= window:
            total -= values[index - window]
        yield total / min(index + 1, window)
'''

PROMPTS = [
    "The",
    "The lighthouse keeper opened the door and",
    "Three things to check before a long bicycle trip:\n1.",
    "Q: Why does bread rise?\nA:",
    "Dear Ms. Okafor,\n\nThank you for your letter of 12 March. We're sorry to say that",
    "In 1874, a survey of the valley counted 2,318 sheep, 41 mills and",
    CODE + "\n\ndef running_max(",
    "#include <vector>\n\nint largest(const std::vector<int>& values) {\n\t",
    "SELECT name, COUNT(*) AS visits FROM guests",
    '{"station": "north", "readings": [',
    "Le marché du samedi était presque vide, car",
    "Der Zug nach Köln hatte Verspätung, weil",
    "Вечером мы долго сидели у реки и",
    "今天早上下了很大的雨，所以",
    "駅の近くに小さなパン屋があります。",
    "ذهبت إلى السوق في الصباح",
    "Packing for the trip 🏕️🎒🔦 and I can't find my",
    "  Spaces   in odd\u00a0places,\ttabs too,\r\nand then",
    "<|im_start|>user\nHow do I keep basil alive indoors?<|im_end|>\n<|im_start|>assistant\n",
    STORY,
]

CORPUS = [STORY, CODE, *PROMPTS[:-2]]
