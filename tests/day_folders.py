"""Made-up day folders in NVTabular's layout, in which an item tends to lead to the next id."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ITEMS = 200


def made_up_sessions(count, seed, items=ITEMS):
    random = np.random.default_rng(seed)
    lists = []
    for length in 1 + random.geometric(0.35, count):
        session = [int(items ** random.random())]
        while len(session) < length:
            follows = session[-1] % (items - 1) + 1
            session.append(follows if random.random() < 0.7 else int(items ** random.random()))
        lists.append(session)
    return {
        "session_id": [f"s{seed}-{number}" for number in range(count)],
        "item_id-list": lists,
        "category-list_seq": [[1 + item % 7 for item in session] for session in lists],
        "age-list": [random.normal(size=len(session)).tolist() for session in lists],
    }


def write_file(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)


def write_days(folder, training=(130, 65, 97, 10), scored=41, items=ITEMS):
    """Days from 8 on, so that their order as text is wrong."""
    for day, count in enumerate(training, 8):
        for split, (name, rows) in enumerate({"train": count, "valid": scored, "test": 7}.items()):
            columns = made_up_sessions(rows, 10 * day + split, items)
            write_file(folder / str(day) / f"{name}.parquet", columns, row_group_size=50)
    return folder
