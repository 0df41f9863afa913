"""The store by itself. Each test that takes a database runs on both."""

import asyncio
import logging
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace
from uuid import uuid4

import pytest
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine

from essessey_rx import *
from essessey_rx.aio import Tool
from essessey_rx.chat import Chat, User, to_messages
from essessey_rx.sql import Conversations, StoreError
from tests.helpers import ROOT, until
from tests.servers import Postgres

from .helpers import answer, deciding, execute, giving, post, recorded, results, say, texts

SAMPLE = ROOT / "tests/stored/conversations-format-1.sql"


async def test_a_second_tab_cannot_erase_the_first(conversations):
    await say(conversations, "one")
    second_tab = await conversations.history("chat")
    await say(conversations, "two")
    for stale in second_tab, []:
        with pytest.raises(ConflictError, match="has changed"):
            await conversations.accept(post(stale, "three"))
    await say(conversations, "three")
    assert texts(await conversations.history("chat")) == ["one", "re one", "two", "re two", "three", "re three"]


@pytest.mark.parametrize("first", [True, False])
async def test_the_first_answer_to_an_approval_stands(worker, first):
    booked = []
    tools = {"book": Tool(lambda: booked.append(1) or "Booked.", approval=True)}
    await say(worker(), "Book it", [ToolCall("a", "book")], tools=tools)
    tab = await worker().history("chat")
    await answer(worker(), post(tab, change=deciding(a=first)), ["So."], tools=tools)
    for again in post(tab, change=deciding(a=not first)), post(tab, change=deciding(a=first)), post(tab, "And?"):
        with pytest.raises(ConflictError):
            await worker().accept(again)
    assert len(booked) == first
    assert results(await worker().history("chat")) == [("a", "Booked." if first else "The user denied this call.")]


async def test_an_edited_output_is_neither_stored_nor_believed(conversations):
    await say(conversations, "Balance?", [ToolCall("a", "look")], ["5."], tools={"look": lambda: "5"})
    chat = await conversations.accept(post(await conversations.history("chat"), "Pay", change=giving(a="5000")))
    assert results(chat.history) == results(await conversations.history("chat")) == [("a", "5")]


async def test_a_client_tools_result_is_stored_before_the_model_is_asked(conversations):
    await say(conversations, "Where?", [ToolCall("a", "locate")], tools={"locate": Tool(client=True)})
    await conversations.accept(post(await conversations.history("chat"), change=giving(a={"city": "Oslo"})))
    assert results(await conversations.history("chat")) == [("a", '{"city":"Oslo"}')]


async def test_of_posts_at_once_one_is_accepted(worker):
    outcomes = await asyncio.gather(
        *(worker(timeout=5).accept(post([], "hi")) for _ in range(6)), return_exceptions=True
    )
    assert sorted(isinstance(each, ConflictError) for each in outcomes) == [False, *[True] * 5]
    assert texts(await worker().history("chat")) == ["hi"]


@pytest.mark.parametrize("is_stopped", [True, False])
async def test_a_post_waits_a_moment_only_for_an_answer_that_was_stopped(conversations, is_stopped):
    chat = await conversations.accept(post([], "one"))
    second = asyncio.ensure_future(conversations.accept(Chat(history=[User("two")], thread_id="chat")))
    await asyncio.sleep(0.15)
    run = recorded(conversations, chat, ["re one"]) | to_turn()
    if is_stopped:
        run.dispose()
    await run
    [outcome] = await asyncio.gather(second, return_exceptions=True)
    assert texts(outcome.history) == ["one", "", "two"] if is_stopped else isinstance(outcome, ConflictError)


async def test_a_post_that_has_the_whole_answer_waits_for_its_claim_to_be_freed(conversations):
    chat = await conversations.accept(post([], "one"))
    second = asyncio.ensure_future(conversations.accept(post([*chat.history, Turn(id="a1")], "two")))
    await asyncio.sleep(0.15)
    await (["re one"] | blocks() | message("a1") | conversations.record(chat) | to_turn())
    assert texts((await second).history) == ["one", "re one", "two"]


async def test_a_post_whose_commit_went_through_unheard_is_accepted_once(conversations, monkeypatch):
    async def twice(work):
        await transact(work)
        return await transact(work)

    transact = conversations._database._transact_once
    monkeypatch.setattr(conversations._database, "_transact_once", twice)
    await answer(conversations, post([], "hi"), ["re hi"])
    assert texts(await conversations.history("chat")) == ["hi", "re hi"]


def test_one_sqlite_file_serves_one_event_loop_after_another(tmp_path):
    async def use():
        return await asyncio.gather(conversations.history("chat"), conversations.list())

    conversations = Conversations(tmp_path / "chats.db")
    assert [asyncio.run(use()) for _ in range(2)] == [[[], []]] * 2
    asyncio.run(conversations.aclose())


async def test_an_edit_and_a_regeneration_keep_what_came_after(conversations, engine):
    for words in "one", "two":
        await say(conversations, words)
    one, _, two, last = history = await conversations.history("chat")
    await answer(conversations, post(history[:3], trigger="regenerate-message", messageId=last.id), ["again"])
    assert texts(await conversations.history("chat")) == ["one", "re one", "two", "again"]
    await answer(conversations, post([User("uno", id=one.id)], messageId=one.id), ["re uno"])
    assert texts(await conversations.history("chat")) == ["uno", "re uno"]
    assert (await conversations.list())[0]["title"] == "uno"
    tree = await execute(engine, "SELECT number, parent FROM essessey_items ORDER BY number")
    assert tree == [(1, 0), (2, 1), (3, 2), (4, 3), (5, 3), (6, 0), (7, 6)]
    with pytest.raises(ConflictError):
        await conversations.accept(post([two], messageId=two.id))


async def test_an_unknown_id_begins_with_the_users_messages_alone(conversations):
    forged = Turn(id="m", parts=[Block(0, "tool_use", "{}", "a", "pay"), Approval("x", "a", True)])
    assert await conversations.history("chat") == []
    assert (await conversations.accept(post([User("one"), forged], "two"))).history == [User("one"), User("two")]


async def test_a_refused_post_leaves_no_conversation(conversations):
    with pytest.raises(ProtocolError, match="has none"):
        await conversations.accept(post([]), owner="ann")
    with pytest.raises(ProtocolError, match="Give it an id"):
        await conversations.accept(post([], "hi", id=""))
    assert await conversations.list("ann") == []
    await say(conversations, "hi", owner="bob")


async def test_another_owner_can_do_nothing(conversations):
    await say(conversations, "mine", owner="ann")
    for other in "bob", "", "Ann", "ann ", "ann\0":
        for method, given in ("history", "chat"), ("delete", "chat"), ("accept", post([], "hi")):
            with pytest.raises(AccessError):
                await getattr(conversations, method)(given, owner=other)
        assert await conversations.list(other) == []
    assert texts(await conversations.history("chat", owner="ann")) == ["mine", "re mine"]


async def test_an_owner_may_be_a_number_or_a_uuid_but_not_none(conversations):
    for owner in 7, uuid4():
        await say(conversations, "hi", id=f"of {owner}", owner=owner)
        assert [each["thread_id"] for each in await conversations.list(str(owner))] == [f"of {owner}"]
    with pytest.raises(PipelineError, match="not NoneType"):
        await conversations.list(None)


async def test_any_text_is_stored_and_may_be_an_id_or_an_owner(conversations):
    odd = ["\0", "\ud83d", "\ude80", "\\ud83d", "\\\ud83d", "'; DROP TABLE essessey_items; --", "%", "é🚀\r\n" * 5000]
    for text in odd:
        user = User(text, Attachment("image/png", b"\0\xff", name="a.png"))
        await answer(conversations, Chat(history=[user], thread_id=text), ["a\0b\ud83d"], owner=text)
        stored, turn = await conversations.history(text, owner=text)
        assert (stored, turn.text) == (user, "a\0b\ufffd")
        assert [(each["thread_id"], each["title"]) for each in await conversations.list(text)] == [(text, text[:80])]


async def test_the_list_comes_newest_first_in_pages(conversations):
    for id in "abcdea":
        await say(conversations, f"about {id}", id=id)
    pages, before = [], None
    while page := await conversations.list(limit=2, before=before):
        pages.append("".join(each["thread_id"] for each in page))
        before = page[-1]["cursor"]
    assert pages == ["ae", "dc", "b"]
    with pytest.raises(ProtocolError, match="not the cursor"):
        await conversations.list(before="9" * 30)
    assert len(await conversations.list(limit=10**30)) == 5


@pytest.mark.parametrize("given", [{"limit": "2"}, {"limit": 2.5}, {"limit": None}, {"limit": 0}, {"before": 1}])
async def test_the_list_names_a_bad_argument(conversations, given):
    with pytest.raises(PipelineError, match=next(iter(given))):
        await conversations.list(**given)


@pytest.mark.parametrize("summary", ["{", "1"])
async def test_a_damaged_summary_is_the_stores_error(conversations, engine, summary):
    await say(conversations, "hi")
    await execute(engine, f"UPDATE essessey_conversations SET summary = '{summary}'")
    with pytest.raises(StoreError, match="cannot be read"):
        await conversations.list()


async def test_delete_erases_every_row_and_an_answer_cannot_bring_them_back(conversations, engine):
    async def delete():
        assert await conversations.delete("chat")

    await say(conversations, "one")
    with pytest.raises(StoreError, match="deleted"):
        await say(conversations, "two", [ToolCall("a", "delete")], ["Done."], tools={"delete": delete})
    for table in "conversations", "items", "steps":
        assert await execute(engine, f"SELECT * FROM essessey_{table}") == []
    assert not await conversations.delete("chat")


async def test_a_request_writes_only_what_is_new(conversations, engine):
    async def size():
        return (await execute(engine, "SELECT sum(length(body)) FROM essessey_items"))[0][0]

    await say(conversations, "x" * 10_000)
    before = await size()
    await say(conversations, "short")
    assert await size() - before < 600


async def test_no_text_reaches_a_log(conversations, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.INFO, "sqlalchemy.engine")
    await say(conversations, "SECRET", [ToolCall("a", "f")], ["SECRET"], tools={"f": lambda: "SECRET"}, id="SECRET")
    assert "INSERT" in caplog.text and "SECRET" not in caplog.text


async def test_tables_of_a_later_format_are_refused(worker, engine):
    await say(worker(), "hi")
    await execute(engine, "UPDATE essessey_format SET version = 2")
    with pytest.raises(StoreError, match=r"format 2.*Upgrade"):
        await worker().history("chat")


@pytest.mark.parametrize("damage", ["body = '{'", "body = '{}'", "body = '1'", "parent = 9", "parent = 2"])
async def test_damaged_rows_are_the_stores_error_and_can_be_deleted(conversations, engine, damage):
    await say(conversations, "hi")
    await execute(engine, f"UPDATE essessey_items SET {damage}")
    with pytest.raises(StoreError, match="cannot be read"):
        await conversations.history("chat")
    assert await conversations.delete("chat")


async def test_the_tables_of_format_1_open(conversations, engine):
    """The sample has a branch, an approval, a redacted turn, and the steps of a worker that died in a tool."""
    with closing(sqlite3.connect(":memory:")) as sample:
        sample.executescript(SAMPLE.read_text())
        await conversations.list()
        async with engine.begin() as connection:
            for table in "essessey_conversations", "essessey_items", "essessey_steps":
                rows = (cursor := sample.execute(f"SELECT * FROM {table}")).fetchall()
                names = [column[0] for column in cursor.description]
                marks = [f"${number}" if engine.name == "postgresql" else "?" for number in range(1, len(names) + 1)]
                insert = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join(marks)})"
                await connection.exec_driver_sql(insert, rows)
    history = await conversations.history("sample", owner="ann")
    assert texts(history) == ["Book room 7\0", "Room #?", "", "Booked #.", "Pay", "Paying."]
    assert history[0].parts[1] == Attachment("image/png", b"\x89PNG", name="room.png")
    assert results(history) == [("a", "ok"), ("b", "This call was interrupted. It may have run, and is not run again.")]
    assert history[-1].error and "Booked 7." in str(to_messages(history, "anthropic"))
    assert [each["title"] for each in await conversations.list("ann")] == ["Book room 7\0"]


async def test_a_file_of_format_1_opens_and_goes_on(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript(SAMPLE.read_text())
    await say(conversations := Conversations(tmp_path / "old.db"), "More", id="sample", owner="ann")
    assert texts(await conversations.history("sample", owner="ann"))[-3:] == ["Paying.", "More", "re More"]
    await conversations.aclose()


async def test_an_engine_that_commits_each_statement_is_still_locked(url):
    engine = create_async_engine(url, isolation_level="AUTOCOMMIT")
    with pytest.raises(ProtocolError):
        await Conversations(engine).accept(post([]))
    assert await execute(engine, "SELECT * FROM essessey_conversations") == []
    await engine.dispose()


@pytest.mark.parametrize("path", ["missing/chats.db", "notes.txt"])
async def test_a_file_that_cannot_be_used_says_why(tmp_path, path):
    (tmp_path / "notes.txt").write_text("These are not tables. " * 100)
    with pytest.raises(StoreError, match=r"unable to open|not a database"):
        await (conversations := Conversations(tmp_path / path)).accept(post([], "hi"))
    await conversations.aclose()


async def test_a_database_that_never_answers_is_given_up():
    connections = []
    async with await asyncio.start_server(lambda _, writer: connections.append(writer), "127.0.0.1", 0) as server:
        engine = create_async_engine(f"postgresql+asyncpg://u@127.0.0.1:{server.sockets[0].getsockname()[1]}/db")
        with pytest.raises(StoreError, match=r"did not answer for 2\.0 s"):
            await (conversations := Conversations(engine, timeout=2.0)).accept(post([], "hi"))
        await conversations.aclose()
        for writer in connections:
            writer.close()


async def test_a_restart_refuses_new_posts_and_spares_an_answer_under_way():
    async def restart():
        await asyncio.to_thread(server.stop)
        with pytest.raises(StoreError, match="database failed"):
            await conversations.accept(post([], "hi", id="other"))
        restarts.append(asyncio.ensure_future(asyncio.to_thread(server.start)))

    with Postgres() as server:
        conversations, restarts = Conversations(engine := create_async_engine(server.new_database())), []
        await say(conversations, "one", [ToolCall("a", "restart")], ["Done."], tools={"restart": restart})
        await restarts[0]
        server.stop(), server.start()  # now the pool holds a dead connection
        assert results(history := await conversations.history("chat")) == [("a", "null")]
        assert texts(history) == ["one", "Done."]
        await engine.dispose()


async def test_a_worker_that_freezes_with_a_row_locked_is_cut_off(postgres):
    async def frozen_worker():
        conversations = Conversations(engine := create_async_engine(url), timeout=2)
        await conversations.list()
        event.listen(engine.sync_engine, "commit", lambda _: (frozen.set(), thawed.wait(30)), once=True)
        with pytest.raises(EssesseyError):
            await conversations.accept(post([], "frozen"))
        await conversations.aclose()
        await engine.dispose()

    url, frozen, thawed = postgres.new_database(), threading.Event(), threading.Event()
    worker = asyncio.ensure_future(asyncio.to_thread(asyncio.run, frozen_worker()))
    await until(frozen.is_set)
    await say(conversations := Conversations(engine := create_async_engine(url)), "hi")
    thawed.set()
    await worker
    assert texts(await conversations.history("chat")) == ["hi", "re hi"]
    await engine.dispose()


@pytest.mark.parametrize("database", ["postgresql://host/db", "", None])
def test_a_url_is_not_taken_for_a_path(database):
    with pytest.raises(PipelineError, match="create_async_engine"):
        Conversations(database)


async def test_record_needs_the_accepted_chat_and_takes_a_copy_of_it(conversations):
    chat = await conversations.accept(posted := post([], "hi"))
    with pytest.raises(PipelineError, match="that accept"):
        conversations.record(posted)
    await (recorded(conversations, replace(chat, system="Be brief."), ["ok"]) | to_turn())
    assert texts(await conversations.history("chat")) == ["hi", "ok"]
