"""Makes this process's system calls answer as they do on the file systems of clusters."""

import errno
import fcntl
import os
import stat


def refuse(number):
    """Return a function that fails with that error number."""

    def call(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return call


def lock_as_nfs(monkeypatch):
    """A lock on a folder is seen by nobody else, and an exclusive one needs a file that is open for writing."""
    real_flock = fcntl.flock

    def flock(descriptor, mode):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            return
        if mode & fcntl.LOCK_EX and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            refuse(errno.EBADF)()
        real_flock(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", flock)


def limit_links(monkeypatch, most):
    """EFS allows 177 links to a file."""
    real_link = os.link

    def link(path, new_path):
        if os.stat(path).st_nlink >= most:
            refuse(errno.EMLINK)()
        real_link(path, new_path)

    monkeypatch.setattr(os, "link", link)
