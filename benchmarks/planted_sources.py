"""Questions over 40 to 100 made-up sentences, of which one to three are the answer's sources."""

import random
from dataclasses import dataclass
from itertools import cycle

NAMES = (
    "Anna Ben Carl Diana Emma Frank Grace Henry Ivan Julia Kevin Laura Mark Nina Oscar Paul Rita "
    "Sam Tina Victor Wendy Alice Bruno Clara David Eva Felix Helen Jack Karen Leo Maria"
)
#: The question, three ways to state the fact, and its values. No value occurs twice.
RELATIONS = [
    (
        "Where does {} live?",
        ("{} lives in {}.", "{}'s home is in {}.", "{} has settled in {}."),
        "Oslo Rome Madrid Dublin Vienna Lisbon Prague Berlin Boston Denver Tokyo Sydney Cairo "
        "Toronto Athens Munich",
    ),
    (
        "What pet does {} keep?",
        ("{} keeps a {}.", "{}'s pet is a {}.", "{} looks after a {}."),
        "parrot rabbit turtle snake horse goat pony lizard duck frog pig mouse cat dog sheep "
        "spider",
    ),
    (
        "What is {}'s job?",
        ("{} works as a {}.", "{}'s job is {}.", "{} is employed as a {}."),
        "nurse pilot baker lawyer teacher dentist farmer plumber chef driver doctor painter judge "
        "tailor banker waiter",
    ),
    (
        "What instrument does {} play?",
        ("{} plays the {}.", "{}'s instrument is the {}.", "{} performs on the {}."),
        "piano violin flute guitar trumpet cello harp drums organ banjo clarinet tuba oboe horn "
        "viola accordion",
    ),
    (
        "What language does {} speak?",
        ("{} speaks {}.", "{}'s language is {}.", "{} is fluent in {}."),
        "French Polish Dutch Swedish Arabic Hindi Korean Turkish Finnish Hebrew Russian Chinese "
        "Welsh Thai Danish Latin",
    ),
    (
        "What does {} grow?",
        ("{} grows {}.", "{}'s crop is {}.", "{} has planted {}."),
        "apples beans carrots wheat roses grapes potatoes onions rice corn tomatoes lemons olives "
        "peas garlic cotton",
    ),
    (
        "What does {} collect?",
        ("{} collects {}.", "{}'s collection is of {}.", "{} has gathered many {}."),
        "stamps coins maps clocks shells dolls hats keys records posters bottles knives cards "
        "lamps buttons rocks",
    ),
    (
        "What sport does {} like?",
        ("{} likes {}.", "{}'s sport is {}.", "{} is fond of {}."),
        "tennis golf rugby hockey cricket boxing skiing rowing sailing cycling soccer baseball "
        "swimming fencing surfing bowling",
    ),
]


@dataclass(frozen=True)
class Question:
    sentences: list[str]
    question: str
    answer: str
    planted: list[int]

    def documents(self):
        """Of five sentences each."""
        return [" ".join(self.sentences[i : i + 5]) for i in range(0, len(self.sentences), 5)]


def question(number):
    """Its sources each give one item of the answer, or else all state its only item."""
    rng = random.Random(number)
    n_planted, restated = 1 + number % 3, number % 2
    asked, who = rng.choice(RELATIONS), rng.choice(NAMES.split())
    items = rng.sample(asked[2].split(), 1 if restated else n_planted)
    ways = rng.sample(asked[1], n_planted)
    sources = [way.format(who, item) for way, item in zip(ways, cycle(items))]
    others = []
    for relation in RELATIONS:
        names = [name for name in NAMES.split() if name != who or relation is not asked]
        values = [value for value in relation[2].split() if value not in items]
        for name, value in zip(rng.sample(names, len(values)), values, strict=True):
            others.append(rng.choice(relation[1]).format(name, value))
    sentences = sources + rng.sample(others, rng.randint(40, 100) - n_planted)
    rng.shuffle(sentences)
    answer = " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
    return Question(sentences, asked[0].format(who), answer, [*map(sentences.index, sources)])
