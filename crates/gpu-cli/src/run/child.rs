//! Starting the command so that signals and its exit status work as if it had been started directly.

use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::ptr::{null, null_mut};

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGCONT, SIGHUP, SIGKILL, c_int, sigset_t};

/// Runs the command as a child, and sends it the signals that are meant for it. This process has no other
/// thread.
pub fn run_and_wait(command: &mut Command) -> io::Result<ExitStatus> {
    if is_ignored(SIGCHLD) {
        ignore_in_child(command, SIGCHLD);
    }
    let parent = process::id();
    // SAFETY: the pointers are to locals, for which zeros are valid. The closure makes only system calls, which are
    // allowed after a fork.
    let signals = unsafe {
        let mut signals: sigset_t = zeroed();
        let mut mask_before: sigset_t = zeroed();
        libc::signal(SIGCHLD, SIG_DFL);
        libc::sigfillset(&mut signals);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, &mut mask_before);
        command.pre_exec(move || {
            // SIGKILL cannot be forwarded, so the kernel is asked to repeat it.
            libc::prctl(libc::PR_SET_PDEATHSIG, SIGKILL as libc::c_ulong);
            if std::os::unix::process::parent_id() != parent {
                libc::raise(SIGKILL);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &mask_before, null_mut());
            Ok(())
        });
        signals
    };
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        forward_next_signal(&signals, child.id() as libc::pid_t);
    }
}

fn forward_next_signal(signals: &sigset_t, child: libc::pid_t) {
    // SAFETY: the pointers are to live values, and the child has not been reaped, so its id is still its own.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        let signal = libc::sigwaitinfo(signals, &mut info);
        if signal < 0 || signal == SIGCHLD {
            return;
        }
        // The terminal sends its signals to the child too, except a hang-up, which goes to the session's leader alone.
        let is_from_process = info.si_code <= 0 && info.si_pid() != child;
        let is_hang_up = [SIGHUP, SIGCONT].contains(&signal) && libc::getsid(0) == libc::getpid();
        if is_from_process || is_hang_up {
            libc::kill(child, signal);
        }
        // A shell watches this process to see that the job has stopped.
        if [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&signal) {
            raise_now(signal);
        }
    }
}

/// Exits with the same status, or dies of the same signal.
pub fn end_like(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // SAFETY: these calls take no pointer.
    unsafe {
        // A core file of this process would replace the command's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
        libc::signal(signal, SIG_DFL);
    }
    raise_now(signal);
    process::exit(128 + signal)
}

/// Raises a signal that is blocked, and lets it take effect.
fn raise_now(signal: c_int) {
    // SAFETY: the pointer is to a local, for which zeros are valid.
    unsafe {
        let mut only: sigset_t = zeroed();
        libc::sigaddset(&mut only, signal);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &only, null_mut());
    }
}

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: the pointer is to a local, for which zeros are valid, and a null action changes nothing.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == SIG_IGN
    }
}

pub fn ignore_in_child(command: &mut Command, signal: c_int) {
    // SAFETY: the closure makes one system call, which is allowed after a fork.
    unsafe {
        command.pre_exec(move || {
            libc::signal(signal, SIG_IGN);
            Ok(())
        });
    }
}
