"""Pages that are kept for prefix reuse take fresh memory only while that pays."""

from octavo.engine.scheduling.pool import PagePool


def small_pool():
    pool = PagePool(1000)
    pool.idle_limit = 20
    return pool


def run(pool, *parts):
    """A prompt, given as names and page counts. Returns its pages, and how many were found."""
    keys = [b"%s.%d" % (name, index) for name, count in parts for index in range(count)]
    pages = []
    while len(pages) < len(keys) and (page := pool.find(keys[len(pages)])) is not None:
        pages.append(page)
    found = len(pages)
    for key in keys[found:]:
        pages.append(pool.take())
        pool.publish(key, pages[-1])
    pool.release(pages)
    return pages, found


def test_distinct_prompts_reuse_memory_and_their_system_prompt():
    pool = small_pool()
    runs = [run(pool, (b"system", 5), (b"%d" % number, 10)) for number in range(200)]
    assert max(max(pages) for pages, _ in runs) < 20 + 15
    assert {found for _, found in runs[1:]} == {5}


def test_a_prompt_longer_than_the_limit_is_found_again_and_by_its_next_turn():
    pool = small_pool()
    run(pool, (b"long", 100))
    assert run(pool, (b"long", 100))[1] == 100
    assert run(pool, (b"long", 100), (b"turn", 5))[1] == 100


def test_the_limit_grows_until_prompts_that_come_back_are_found():
    pool = small_pool()
    rounds = [[run(pool, (b"%d" % chat, 30))[1] for chat in range(10)] for _ in range(3)]
    assert rounds[-1] == [30] * 10


def test_asking_whether_a_key_is_there_changes_nothing():
    pool = small_pool()
    for name in b"a", b"b", b"c":
        run(pool, (name, 30))
    before = pool.idle, pool.idle_limit
    assert (b"a.0" in pool, b"c.0" in pool) == (False, True)
    assert (pool.idle, pool.idle_limit) == before
