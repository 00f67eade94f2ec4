"""Z-buffer kernels. Positions are in pixels: x to the right, y down and z away from the viewer.

Each fills `depth` (H, W), which starts infinite, `normal` (H, W, 3), or `owner` (H, W), which starts at -1.
"""

import numpy as np

from plotllm.geometry.jit import inlined, kernel

_KEY_LIGHT = (-0.42, -0.66, -0.62)
_COINCIDENT = 0.25  # pixels between two faces
_BACK_BEHIND = 0.01  # pixels, so that of two faces in one place the one seen from its front shows
_SHADOW_STEPS = ((0, 3), (3, 0), (5, 5), (5, -5), (0, 13), (13, 0))  # rows and columns to a neighbour


@kernel
def _pixels(low: float, high: float, count: int) -> range:
    return range(max(int(np.ceil(low)), 0), min(int(np.floor(high)) + 1, count))


@kernel
def fill_triangles(
    vertices: np.ndarray, faces: np.ndarray, depth: np.ndarray, normal: np.ndarray, owner: np.ndarray
) -> None:
    height, width = depth.shape
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x, y, z = vertices[a, 0], vertices[a, 1], vertices[a, 2]
        ux, uy, uz = vertices[b, 0] - x, vertices[b, 1] - y, vertices[b, 2] - z
        vx, vy, vz = vertices[c, 0] - x, vertices[c, 1] - y, vertices[c, 2] - z
        left, right = x + min(0, ux, vx) - 1e-6, x + max(0, ux, vx) + 1e-6
        top, bottom = y + min(0, uy, vy), y + max(0, uy, vy)
        if min(np.floor(right) - left, np.floor(bottom) - top) < 0:
            continue  # most faces of a dense mesh lie between the pixels
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        if not 1e-12 < abs(nz) < np.inf:
            continue
        z += _BACK_BEHIND if nz > 0 else 0.0
        towards = -np.sign(nz) / np.sqrt(nx * nx + ny * ny + nz * nz)
        for row in _pixels(top, bottom, height):
            # Where this row crosses the edges, so that long slivers cost only the pixels they cover.
            left, right, dy = np.inf, -np.inf, row - y
            for px, py, qx, qy in ((0.0, 0.0, ux, uy), (0.0, 0.0, vx, vy), (ux, uy, vx, vy)):
                if py != qy and min(py, qy) <= dy <= max(py, qy):
                    crossing = px + (qx - px) * (dy - py) / (qy - py)
                    left, right = min(left, crossing), max(right, crossing)
            if left > right:
                continue
            for column in _pixels(x + left - 1e-6, x + right + 1e-6, width):
                here = z - (nx * (column - x) + ny * dy) / nz
                if here < depth[row, column] - 1e-3:  # the margin keeps coplanar faces from flickering
                    depth[row, column], owner[row, column] = here, face
                    normal[row, column, 0] = nx * towards
                    normal[row, column, 1] = ny * towards
                    normal[row, column, 2] = nz * towards


@kernel
def hide_coincident(
    points: np.ndarray,
    sources: np.ndarray,
    vertices: np.ndarray,
    faces: np.ndarray,
    face_sources: np.ndarray,
    owner: np.ndarray,
) -> None:
    """Move far away the samples that lie within another face, drawn there, which they would speckle.

    `sources` and `face_sources` number the file's face that each sample and each drawn face comes from.
    """
    height, width = owner.shape
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        for row in _pixels(y - 1, y + 1, height):
            for column in _pixels(x - 1, x + 1, width):
                face = owner[row, column]
                is_other = face >= 0 and face_sources[face] != sources[index]
                if is_other and _lies_in(vertices, faces, face, x, y, z):
                    points[index, 2] = np.inf


@inlined
def _lies_in(vertices: np.ndarray, faces: np.ndarray, face: int, x: float, y: float, z: float) -> bool:
    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
    dx, dy, dz = x - vertices[a, 0], y - vertices[a, 1], z - vertices[a, 2]
    ux, uy = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1]
    vx, vy = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1]
    u, v = (dx * vy - dy * vx) / (ux * vy - uy * vx), (dy * ux - dx * uy) / (ux * vy - uy * vx)
    behind = dz - u * (vertices[b, 2] - vertices[a, 2]) - v * (vertices[c, 2] - vertices[a, 2])
    return u > 0 and v > 0 and u + v < 1 and abs(behind) < _COINCIDENT


@kernel
def claim_surface(
    points: np.ndarray, reach: float, depth: np.ndarray, normal: np.ndarray, owner: np.ndarray
) -> None:
    """Give each pixel of a drawn surface to the nearest sample, preferring those in its own plane."""
    height, width = depth.shape
    best = np.full(depth.shape, np.inf, dtype=np.float32)
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        if z > depth[min(max(int(y + 0.5), 0), height - 1), min(max(int(x + 0.5), 0), width - 1)] + 3 * reach:
            continue
        radius = reach * (4 if index % 64 == 0 else 1)  # a few reach farther, for wires with few samples
        for row in _pixels(y - radius, y + radius, height):
            for column in _pixels(x - radius, x + radius, width):
                dx, dy, dz = column - x, row - y, depth[row, column] - z
                off = dx * normal[row, column, 0] + dy * normal[row, column, 1] + dz * normal[row, column, 2]
                distance = dx * dx + dy * dy + dz * dz + 400 * off * off
                if distance < best[row, column]:
                    best[row, column], owner[row, column] = distance, index


@kernel
def fill_spheres(
    points: np.ndarray, first: int, radius: float, depth: np.ndarray, normal: np.ndarray, owner: np.ndarray
) -> None:
    """Draw the points from `first` on. Small spheres face the viewer, as their shading would be noise."""
    height, width = depth.shape
    roundness = min(radius / 8, 0.8) / radius
    for index in range(first, len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        for row in _pixels(y - radius, y + radius, height):
            for column in _pixels(x - radius, x + radius, width):
                dx, dy = column - x, row - y
                rise = radius * radius - dx * dx - dy * dy
                if rise > 0 and z - radius < depth[row, column] and z - np.sqrt(rise) < depth[row, column]:
                    depth[row, column], owner[row, column] = z - np.sqrt(rise), index
                    normal[row, column, 0], normal[row, column, 1] = dx * roundness, dy * roundness
                    normal[row, column, 2] = -np.sqrt(1 - (dx * dx + dy * dy) * roundness**2)


@kernel
def fill_discs(
    points: np.ndarray,
    normals: np.ndarray,
    radii: np.ndarray,
    depth: np.ndarray,
    normal: np.ndarray,
    owner: np.ndarray,
) -> None:
    """Draw each point as a disc in its tangent plane, so that a cloud looks like a surface."""
    height, width = depth.shape
    for index in range(len(points)):
        x, y, z, radius = points[index, 0], points[index, 1], points[index, 2], radii[index]
        towards = -1.0 if normals[index, 2] > 0 else 1.0
        nx, ny, nz = normals[index, 0] * towards, normals[index, 1] * towards, normals[index, 2] * towards
        across, down = nx / max(-nz, 0.3), ny / max(-nz, 0.3)  # a disc seen edge on keeps some width
        for row in _pixels(y - radius, y + radius, height):
            for column in _pixels(x - radius, x + radius, width):
                dx, dy = column - x, row - y
                dz = across * dx + down * dy
                apart = dx * dx + dy * dy + dz * dz
                # Each disc curves away at its rim, so that the nearest of those in one plane shows.
                here = z + dz + 0.5 * apart / radius
                if apart < radius * radius and here < depth[row, column]:
                    depth[row, column], owner[row, column] = here, index
                    normal[row, column, 0], normal[row, column, 1], normal[row, column, 2] = nx, ny, nz


@kernel
def shade(
    colours: np.ndarray, depth: np.ndarray, normal: np.ndarray, owner: np.ndarray, background: int
) -> np.ndarray:
    """Return uint8 (H, W, 3). The last of `colours` is for pixels that no point claims."""
    height, width = depth.shape
    pixels = np.full((height, width, 3), background, np.uint8)
    for row in range(height):
        for column in range(width):
            here = depth[row, column]
            if here == np.inf:
                continue
            nx, ny, nz = normal[row, column, 0], normal[row, column, 1], normal[row, column, 2]
            lit = nx * _KEY_LIGHT[0] + ny * _KEY_LIGHT[1] + nz * _KEY_LIGHT[2]
            # A pixel behind its surroundings is darker, which brings out hollows and overlaps.
            # Opposite neighbours are averaged, so that a slope casts no shadow on itself.
            shadow = 0.0
            for down, right in _SHADOW_STEPS:
                reach = 3 * np.sqrt(down * down + right * right)
                before = here - depth[max(row - down, 0), min(max(column - right, 0), width - 1)]
                after = here - depth[min(row + down, height - 1), min(max(column + right, 0), width - 1)]
                shadow += min(max((max(before, -reach) + max(after, -reach)) / (2 * reach), 0), 1)
            light = 255 * (0.5 + 0.43 * max(lit, 0) - 0.17 * nz) * (1 - 0.075 * shadow)
            for channel in range(3):
                pixels[row, column, channel] = min(colours[owner[row, column], channel] * light, 255)
    return pixels
