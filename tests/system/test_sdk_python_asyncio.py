"""The Python SDK under asyncio. All but its waiting is the code that the blocking tests run."""

import asyncio
import io
import random
import signal

import pytest

from harness.env import BUILD, PATIENCE
from harness.sdk import hutch

NOISE = random.Random(2).randbytes(1 << 20)


def run(main):
    asyncio.run(asyncio.wait_for(main(), PATIENCE))


async def pieces(data):
    for start in range(0, len(data), 100_000):
        yield data[start : start + 100_000]


async def running(box):
    return [process for process in await box.processes() if process.running]


def test_a_working_day(daemon, tmp_path):
    async def main():
        async with hutch.AsyncSandbox(socket=daemon.socket) as box:
            sources = [NOISE, io.BytesIO(NOISE), pieces(NOISE), [NOISE[:9], NOISE[9:]]]
            results = await asyncio.gather(*(box.run("cat", stdin=each) for each in sources))
            assert all(result.stdout_bytes == NOISE for result in results)

            async with await box.stream("seq 3") as process:
                assert [line.text async for line in process.lines()] == ["1", "2", "3"]
            with pytest.raises(hutch.CommandTimedOut):
                await box.run("sleep 999", timeout=0.05)

            async with box.files.watch("/tmp") as changes:
                await box.files.write("/tmp/d/noise", pieces(NOISE))
                assert (await changes.read()).event == "created"
            await box.files.download("/tmp/d", tmp_path / "d")
            await box.files.upload(tmp_path / "d", "/tmp/e")
            assert b"".join([data async for data in box.files.stream("/tmp/e/noise")]) == NOISE

            await box.files.upload(BUILD / "test-port-server", "/tmp/server")
            await box.run("/tmp/server 127.0.0.1 7", check=True)
            reader, writer = await asyncio.open_connection(sock=await box.connect(7))
            writer.write(b"ehi")
            writer.write_eof()
            assert await reader.read() == b"hibye"
            writer.close()

            async with await box.fork() as child:
                assert [entry.name async for entry in child.files.list("/tmp/e")] == ["noise"]
        async with hutch.AsyncClient(daemon.socket) as client:
            assert not [sandbox async for sandbox in client.sandboxes()]

    run(main)


def test_cancelling_leaves_nothing_running(daemon):
    async def main():
        async with hutch.AsyncClient(daemon.socket) as client:
            creating = asyncio.ensure_future(hutch.AsyncSandbox(client=client))
            while not [sandbox async for sandbox in client.sandboxes()]:
                pass
            if creating.cancel():
                with pytest.raises(asyncio.CancelledError):
                    await creating
            else:
                await creating.result().close()
            assert all([sandbox.state == "destroying" async for sandbox in client.sandboxes()])

            box = await hutch.AsyncSandbox(client=client)
            command = asyncio.create_task(box.run("yes", max_output=1))
            while not await running(box):
                pass
            command.cancel()
            with pytest.raises(asyncio.CancelledError):
                await command
            assert not await running(box)

    run(main)


def test_a_reader_and_a_writer_go_on_after_a_restart(new_daemon):
    daemon = new_daemon().start({"daemon.on_exit": "keep"})

    async def main():
        async with (
            hutch.AsyncClient(daemon.socket, reconnect=PATIENCE) as client,
            hutch.AsyncSandbox(ephemeral=False, client=client) as box,
            await box.stream("cat", keep_stdin=True) as process,
        ):
            reading = asyncio.create_task(process.wait())
            await process.write(NOISE)
            daemon.stop(signal.SIGKILL)
            await asyncio.gather(asyncio.to_thread(daemon.start), process.write(NOISE[::-1]))
            await process.close_stdin()
            assert (await reading).stdout_bytes == NOISE + NOISE[::-1]

    run(main)
