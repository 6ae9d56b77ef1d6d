"""Opens a checkpoint for reading, and replaces one so that a kill or a power cut leaves the old file or the new."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, BufferedWriter
from pathlib import Path

from thsub_engine._core.errors import CheckpointError

OWNER_ONLY = 0o600
# Linux keeps a file's access control list (ACL) in one of these extended attributes.
POSIX_ACL, NFS4_ACL = "system.posix_acl_access", "system.nfs4_acl"
# The errors with which a system declines a kind of sync, as opposed to trying it and failing.
DECLINED = {errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.ENOTTY, errno.EPERM}


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[BufferedReader]:
    """Open a regular file. O_NONBLOCK keeps a named pipe from blocking before it can be refused."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        _require_regular(os.fstat(file.fileno()))
        yield file


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BufferedWriter]:
    """Open a draft that replaces `path`, or the file that it links to, if the block ends without an error."""
    target = Path(os.path.realpath(os.fsdecode(path)))
    if target.exists():
        _require_regular(target.stat())
    # One name for all saves, so that killed ones do not pile up. 60 characters fit in a name's 255 bytes.
    draft = target.with_name(f".{target.name[:60]}.saving")
    with _create_locked(draft) as file:
        try:
            yield file
            file.flush()
            with suppress(FileNotFoundError):
                _copy_permissions(target, file.fileno())
            sync(file.fileno())
            draft.replace(target)
        finally:
            if _is_at(draft, file.fileno()):
                draft.unlink()
    sync_folder(target.parent)


@contextmanager
def _create_locked(draft: Path) -> Iterator[BufferedWriter]:
    """Create the draft and hold its lock. Only the holder of that lock may rename or remove it."""
    while True:
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OWNER_ONLY)
        except FileExistsError:
            with suppress(FileNotFoundError):
                _remove_if_abandoned(draft)
            continue
        with open(descriptor, "wb") as file:
            if _lock(draft, descriptor, fcntl.LOCK_EX):
                try:
                    yield file
                finally:
                    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would leave it to a child forked meanwhile
                return


def _remove_if_abandoned(draft: Path) -> None:
    """Wait for the save that is writing this draft, and remove the draft if that save was killed."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        # NFS gives an exclusive lock only on a descriptor that is open for writing.
        with _opened(draft, os.O_RDWR | flags) as descriptor:
            if _lock(draft, descriptor, fcntl.LOCK_EX):
                draft.unlink()
    except PermissionError:
        # A draft that has taken a read-only checkpoint's mode is made writable, and removed at the next try.
        with _opened(draft, os.O_RDONLY | flags) as descriptor:
            if _lock(draft, descriptor, fcntl.LOCK_SH):
                if os.fstat(descriptor).st_mode & stat.S_IWUSR:
                    raise
                os.fchmod(descriptor, OWNER_ONLY)


def _lock(draft: Path, descriptor: int, kind: int) -> bool:
    """Wait for a lock, and return whether the locked file is still the draft."""
    fcntl.flock(descriptor, kind)
    return _is_at(draft, descriptor)


def _is_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.lstat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(descriptor: int) -> None:
    """Write a file or folder through to the disk. On macOS, `fsync` alone stops at the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in DECLINED:
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the rename durable, where the system allows it. Many network and FUSE file systems do not."""
    try:
        with _opened(folder, os.O_RDONLY) as descriptor:
            sync(descriptor)
    except OSError as error:
        if error.errno not in DECLINED:
            reason = f"the new file is in place, but may not survive a power cut ({error.strerror})"
            raise OSError(error.errno, reason) from error


def _copy_permissions(target: Path, descriptor: int) -> None:
    """Give the private draft the target's owner, group, mode and ACL, as far as that gives nobody a new right."""
    old, acl = target.stat(), _acl(target)
    with suppress(OSError):
        os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
    same_group = os.fstat(descriptor).st_gid == old.st_gid
    if acl:
        # This sets the mode too. Copying the mode alone would give the group the rights of the ACL's mask.
        if same_group:
            with suppress(OSError):
                os.setxattr(descriptor, *acl)
        return
    if _acl(descriptor):  # inherited from the folder; a wider mode would bring its entries into force
        os.removexattr(descriptor, POSIX_ACL)
    mode = old.st_mode & (stat.S_IRWXU | stat.S_IRWXG | stat.S_IRWXO)
    if not same_group:  # users move between "group" and "others", so both keep only the rights that both had
        common = mode >> 3 & mode & stat.S_IRWXO
        mode = mode & stat.S_IRWXU | common << 3 | common
    os.fchmod(descriptor, mode)


def _acl(file: Path | int) -> tuple[str, bytes] | None:
    """The name and value of the attribute that holds a file's ACL, if it has one."""
    for name in (POSIX_ACL, NFS4_ACL) if hasattr(os, "getxattr") else ():
        try:
            return name, os.getxattr(file, name)
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.ENOTSUP):
                raise
    return None


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise CheckpointError("it is a folder, a pipe or a device; give the path of a file")
