import numpy as np

from gausslock.types.poses import create_orbit_poses, normalize_poses


def test_orbit_pose_follows_documented_convention():
    pose = create_orbit_poses(90, 30, 2)
    np.testing.assert_allclose(pose[:3, 3], [3**0.5, 1, 0], atol=1e-6)
    np.testing.assert_allclose(pose @ [0, 0, -2, 1], [0, 0, 0, 1], atol=1e-6)
    assert pose[1, 1] > 0


def test_normalize_poses_moves_first_camera_and_keeps_relative_poses():
    poses = create_orbit_poses([40, 170], [25, -10], 1.5)
    first, second = normalize_poses(poses, 1.5)
    np.testing.assert_allclose(first, create_orbit_poses(0, 0, 1.5), atol=1e-6)
    expected = np.linalg.inv(poses[0]) @ poses[1]
    np.testing.assert_allclose(np.linalg.inv(first) @ second, expected, atol=1e-6)
