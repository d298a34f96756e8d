"""One command's worth of asking a model, through an endpoint or through batch files, with no search around it."""

import asyncio
import contextlib
import json

from kernelgrove.generate.authors.model.batch import BatchFiles, read_replies
from kernelgrove.generate.authors.model.endpoint import Endpoint
from kernelgrove.generate.authors.model.notices import Notices
from kernelgrove.generate.authors.model.request_files import write_requests
from kernelgrove.generate.authors.model.settings import RequestSettings
from kernelgrove.generate.driver.indexed_log import IndexedLog
from kernelgrove.schemas import Message, Reply, Request, content_id

KEY = "sk-made-up-for-this-test"


def ask(run, url=None, count=1, first=0, said=None, purpose="translate", chars=400, **settings):
    """Each request's reply, or its error. `said` collects what the user is told."""
    say, settings = ([] if said is None else said).append, RequestSettings(model="m", base_url=url, **settings)
    messages = (Message(role="user", content="x" * chars),)
    ids = map(content_id, range(first, first + count))
    requests = [Request(id=id_, search_id="s", purpose=purpose, model="m", messages=messages) for id_ in ids]

    async def main(log):
        notices = Notices(say)
        await read_replies(run, settings, log, notices, say)
        model = BatchFiles(settings, log) if settings.batch else Endpoint(settings, log, notices)

        async def answer(request):
            return log.find(Reply, request.id) or await model.answer(request)

        outcomes = await asyncio.gather(*map(answer, requests), return_exceptions=True)
        await model.close()
        if settings.batch:
            await write_requests(run, settings, log, say)
        return outcomes

    with contextlib.closing(IndexedLog(run)) as log:
        return asyncio.run(main(log))


def in_turn(*answers):
    remaining = iter(answers)
    return lambda body: next(remaining, answers[-1])


def requests_in(run, name="requests.jsonl"):
    return [json.loads(line) for line in (run / "batch" / name).read_text().splitlines()]


def answer_batch(run, answer):
    """Adds a line of batch output for each request, from a `Raw`."""
    with (run / "batch/replies.jsonl").open("a") as file:
        for request in requests_in(run):
            response = {"status_code": answer.status, "body": answer.body}
            print(json.dumps({"id": file.tell(), "custom_id": request["custom_id"], "response": response}), file=file)
