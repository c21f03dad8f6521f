//! `memlens top`: a terminal view of a live collection or of files.

mod charts;
mod draw;
mod drill;
mod feed;
mod page;
mod state;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use self::draw::Screen;
pub use self::drill::Drill;
pub use self::feed::Feed;
use self::state::State;
use crate::summary::Summary;

/// Everything that can change the screen. The view sleeps between them.
pub enum Message {
    Summary(Box<Summary>),
    Terminal(Event),
    End(Result<()>),
}

pub struct Session {
    sender: Sender<Message>,
    receiver: Receiver<Message>,
}

/// Gives the terminal back on every way out. ratatui's own hook does so before a panic's message.
struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        // After a hangup there is no terminal left to restore.
        ratatui::try_restore().ok();
        ratatui::crossterm::execute!(io::stdout(), ratatui::crossterm::cursor::Show).ok();
    }
}

impl Session {
    pub fn new() -> Result<Self> {
        ensure!(
            io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|it| it != "dumb"),
            "top needs a terminal. For text to pipe or keep, use `memlens -I 2s` or \
             `memlens report FILE`"
        );
        let (sender, receiver) = mpsc::channel();
        Ok(Self { sender, receiver })
    }

    pub fn sender(&self) -> Sender<Message> {
        self.sender.clone()
    }

    pub fn show_files(self, title: String, mut drill: Drill, summary: Summary) -> Result<()> {
        drill.fit_to(&summary);
        let mut state = State::new(drill, false);
        state.show(summary);
        self.run(title, state, |_| {})
    }

    /// Shows the summaries that are sent. `drilled` hears of the drill after every key.
    pub fn show_live(self, drill: Drill, drilled: impl FnMut(&Drill)) -> Result<()> {
        let state = State::new(drill, true);
        let (outcome, notices) =
            crate::holding_notices(|| self.run("live".to_owned(), state, drilled));
        notices.iter().for_each(crate::notice);
        outcome
    }

    fn run(self, title: String, mut state: State, mut drilled: impl FnMut(&Drill)) -> Result<()> {
        let mut screen = Screen {
            title,
            colour: env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()),
            scroll: 0,
        };
        self.forward_signals()?;
        let _restore = Restore;
        let mut terminal = ratatui::try_init().context("cannot take over the terminal")?;
        self.forward_keys();
        while !state.quit {
            terminal.draw(|frame| screen.draw(frame, &mut state))?;
            match self.receiver.recv()? {
                Message::Summary(summary) => state.show(*summary),
                Message::Terminal(Event::Key(key)) if key.kind == KeyEventKind::Press => {
                    if (key.modifiers, key.code) == (KeyModifiers::CONTROL, KeyCode::Char('l')) {
                        terminal.resize(terminal.size()?.into())?;
                    }
                    state.press(key);
                    drilled(&state.drill);
                }
                Message::Terminal(_) => {}
                Message::End(result) => return result,
            }
        }
        Ok(())
    }

    fn forward_signals(&self) -> Result<()> {
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
        let sender = self.sender();
        thread::spawn(move || {
            signals.forever().next();
            sender.send(Message::End(Ok(())))
        });
        Ok(())
    }

    fn forward_keys(&self) {
        let sender = self.sender();
        let message = || match event::read() {
            Ok(event) => Message::Terminal(event),
            Err(error) => Message::End(Err(error).context("cannot read the keyboard")),
        };
        thread::spawn(move || while sender.send(message()).is_ok() {});
    }
}
