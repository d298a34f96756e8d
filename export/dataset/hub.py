"""Publishes an exported folder to the Hugging Face Hub."""

from pathlib import Path

from ...schemas import InputError, KernelgroveError
from .card import CARD_FILE
from .shards import is_shard
from .summary import SUMMARY_FILE, read_summary

_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN to a token that may write there"


def check_push(repo: str) -> None:
    """What can be known to be wrong without the network, and so before a long export."""
    from huggingface_hub import get_token
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(repo)
    except ValueError:
        raise InputError(f"{repo!r} is no Hub dataset id; one looks like owner/name") from None
    if not get_token():
        raise InputError(f"no Hub token to push to {repo} with: {_LOG_IN}")


def push_dataset(folder: Path, repo: str, public: bool = False) -> str:
    """One commit adds the export and deletes older shards, so a failure changes nothing. Returns the dataset's URL."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    check_push(repo)
    names = _files(folder := Path(folder))
    api = HfApi()
    try:
        url = api.create_repo(repo, repo_type="dataset", private=not public, exist_ok=True)
        state = api.dataset_info(url.repo_id)
        if not public and not state.private:
            raise InputError(f"{url.repo_id} exists and is public; add --public to publish there")
        if public and state.private:
            raise InputError(f"{url.repo_id} exists and is private; leave --public out, or change that on the Hub")
        stale = set(filter(is_shard, api.list_repo_files(url.repo_id, repo_type="dataset", revision=state.sha)))
        api.create_commit(
            url.repo_id,
            [
                *(CommitOperationAdd(name, folder / name) for name in names),
                *(CommitOperationDelete(name) for name in sorted(stale.difference(names))),
            ],
            repo_type="dataset",
            commit_message="Update the dataset",
            parent_commit=state.sha,
        )
    except KernelgroveError:
        raise
    except Exception as error:  # The client's errors share no base, and differ between its versions.
        raise _explain(error, repo) from None
    return str(url)


def _files(folder: Path) -> list[str]:
    if (summary := read_summary(folder)) is None:
        raise InputError(f"{folder} is not an export: it has no readable {SUMMARY_FILE}")
    if not summary.configs["steps"].rows:  # The push would delete the steps that are published.
        raise InputError(f"{folder} holds no verified step, so there is nothing to push")
    names = [*summary.shards, SUMMARY_FILE, CARD_FILE]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise InputError(f"{folder} lacks {missing[0]}; export it again")
    return names


def _explain(error: BaseException, repo: str) -> KernelgroveError:
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None)
    if status in (401, 403):
        return InputError(f"the Hub refused to let you write to {repo}: {_LOG_IN}")
    if status == 412:
        return KernelgroveError(f"{repo} changed during the push, which was therefore refused; run the command again")
    reason = " ".join(str(error).split()) or type(error).__name__
    if cause := getattr(getattr(error.__cause__, "response", None), "status_code", None):
        reason += f" (HTTP {cause})"
    return KernelgroveError(f"the push to {repo} failed: {reason[:500]}. It is safe to run the same command again")
