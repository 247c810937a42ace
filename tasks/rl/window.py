"""A pygame window that shows pictures at a steady rate and listens to the keyboard."""

import os

import numpy as np
from numpy.typing import NDArray


class Window:
    def __init__(self, title: str, frames_per_second: int) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        try:
            pygame.display.init()
        except pygame.error as error:
            raise OSError(f"cannot open a window: {error}") from None
        # With no screen, SDL falls back on a driver that draws nothing, and nobody could close the window.
        if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
            pygame.display.quit()
            raise OSError("cannot open a window: there is no display (an agent can play into a GIF instead)")
        pygame.display.set_caption(title)
        self.frames_per_second = frames_per_second
        self.clock = pygame.time.Clock()
        self.pressed = False
        """Space, the up arrow or a mouse button went down during the last frame."""
        self.dismissed = False
        """Escape or the close button has been pressed."""

    def show(self, picture: NDArray[np.uint8]) -> None:
        """Show a (height, width, 3) picture for one frame."""
        import pygame

        surface = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        screen = pygame.display.get_surface() or pygame.display.set_mode(surface.get_size())
        screen.blit(surface, (0, 0))
        pygame.display.flip()
        self.clock.tick(self.frames_per_second)

        events = pygame.event.get()
        kinds = {event.type for event in events}
        keys = {event.key for event in events if event.type == pygame.KEYDOWN}
        self.pressed = pygame.K_SPACE in keys or pygame.K_UP in keys or pygame.MOUSEBUTTONDOWN in kinds
        self.dismissed |= pygame.K_ESCAPE in keys or pygame.QUIT in kinds

    def close(self) -> None:
        import pygame

        pygame.display.quit()
